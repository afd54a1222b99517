"""Noticing, while the ranks run, that the nodes' copies of a file have drifted apart."""
