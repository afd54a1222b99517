"""Dependable MPI jobs on HTCondor."""
