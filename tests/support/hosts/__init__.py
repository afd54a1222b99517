"""A pool of real HTCondor on hosts made of Linux namespaces."""
