"""The head's and the worker's decisions. They act only through the ports they are given."""
