"""What users write to start programs: launcher lines, job scripts and queue blocks."""

SHELLS = frozenset({"sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh"})
LAUNCHERS = (
    "mpirun", "mpiexec", "srun", "mpiexec.hydra", "mpiexec.mpich", "mpiexec.openmpi",
    "mpirun.mpich", "mpirun.openmpi", "orterun",
)  # fmt: skip
QUESTIONS = {"version", "V", "help", "h", "info"}  # options with which a launcher starts no ranks
