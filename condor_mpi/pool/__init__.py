"""A private HTCondor pool on this machine's loopback interface."""
