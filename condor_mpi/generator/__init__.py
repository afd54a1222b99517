"""Packs the node's packages into one executable wrapper."""
