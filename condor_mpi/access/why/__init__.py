"""Explain why a job is idle, held, slow or failed."""
