"""Names of environment variables that get special treatment."""

# HTCondor sets each of these to the slot's CPUs, which several ranks would oversubscribe.
THREAD_VARIABLES = (
    "OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS", "JULIA_NUM_THREADS", "TF_NUM_THREADS", "TF_LOOP_PARALLEL_ITERATIONS",
    "ROOT_MAX_THREADS", "GOMAXPROCS", "CUBACORES", "PYTHON_CPU_COUNT",
)  # fmt: skip
SHELL_VARIABLES = ("PWD", "OLDPWD", "SHLVL", "_")  # a shell changes these by itself
# The numbers in HIP's variable count only the GPUs that ROCR's variable leaves visible.
HIP_GPUS, ROCR_GPUS = "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", ROCR_GPUS, HIP_GPUS)
SRUN_VARIABLES = ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID")
