"""Seeded faults, and thousands of workers, against real jobs."""
