"""A chirp client that cannot send a request that kills the starter."""
