"""A client for chirp, HTCondor's way for a running job to reach files on the access point.

We send each request to the *starter*, the HTCondor process that runs the job on this host. The
starter passes it to the *shadow*, the process that looks after the job on the access point. A
starter that has lost its shadow is *cut off*, and may get a new shadow later. Some requests kill
the starter, and this client cannot send those.
"""
