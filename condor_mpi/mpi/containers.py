"""Settings and checks for ranks that each start their own container."""

from collections.abc import Sequence

COMMANDS = {"apptainer", "singularity", "bwrap", "podman", "docker", "ch-run", "enroot"}

# In separate user namespaces, ranks can share memory but not reach into each other's processes.
RANK_DEFAULTS = {
    "UCX_POSIX_USE_PROC_LINK": "n",
    "UCX_TLS": "^cma",
    "FI_SHM_DISABLE_CMA": "1",
    "MPIR_CVAR_CH4_CMA_ENABLE": "0",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_smsc": "^cma",
}


def drops_variables(command: str, words: Sequence[str]) -> bool:
    """Whether a program in this container would not get the variables that lead to its launcher."""
    if command in ("docker", "podman"):
        return "run" in words and not any(w == "--env-host" or "PMI" in w for w in words)
    if command == "bwrap":
        return "--clearenv" in words
    if command in ("apptainer", "singularity"):
        for before, word in zip(words, words[1:]):
            if word in ("--cleanenv", "-e", "--containall", "-C", "--compat"):
                return True
            if not (before.startswith("-") or word.startswith("-")):
                break  # the rest is for the program
    return False
