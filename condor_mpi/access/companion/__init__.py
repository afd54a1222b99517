"""The companion: a small job on the access point that helps a user's jobs to start and deliver."""
