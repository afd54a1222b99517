"""Copies of output from which a later attempt can deliver it."""
