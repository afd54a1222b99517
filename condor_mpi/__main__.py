"""`python -m condor_mpi` is `condor-mpi`."""

from condor_mpi.cli import main

raise SystemExit(main())
