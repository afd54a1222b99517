"""Ranks that each start their own container."""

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
