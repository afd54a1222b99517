"""The environment of one rank: its own slot's, then the launcher's, then the user's wishes."""

from __future__ import annotations

import os
from collections.abc import Mapping

from condor_mpi.model.options import RunOptions
from condor_mpi.mpi.adapter import Adapter, search_paths
from condor_mpi.mpi.detect import locate
from condor_mpi.node.context import Context
from condor_mpi.protocol.messages import DRIVER, Start

# HTCondor sets each of these to the slot's CPUs, which several ranks would oversubscribe.
THREAD_VARIABLES = (
    "OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS", "JULIA_NUM_THREADS", "TF_NUM_THREADS", "TF_LOOP_PARALLEL_ITERATIONS",
    "ROOT_MAX_THREADS", "GOMAXPROCS", "CUBACORES", "PYTHON_CPU_COUNT",
)  # fmt: skip
SHELL_VARIABLES = ("PWD", "OLDPWD", "SHLVL", "_")  # which a shell changes by itself
GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ROCR_VISIBLE_DEVICES")


def given_variables(options: RunOptions) -> dict[str, str]:
    """Those of `-x NAME=VALUE`. A bare NAME keeps the value that it has on the node."""
    pairs = (given.partition("=") for given in options.env)
    return {name: value for name, equals, value in pairs if equals}


def rank_environment(
    context: Context,
    start: Start,
    rank: int,
    adapter: Adapter | None,
    from_launcher: Mapping[str, str],
    from_program: Mapping[str, str],
) -> dict[str, str]:
    site, options, local_rank = context.site, context.options, rank - start.ranks[0]
    environment = {**context.environment, **from_launcher, **given_variables(options)}
    if adapter:
        environment.update(from_program)
        environment.update(adapter.search_paths(environment))
        environment = {**adapter.rank_defaults(environment), **environment}
        if adapter.needs_home and "HOME" not in environment:
            environment["HOME"] = context.subfolder("home")
    if rank == DRIVER:
        environment.update(_for_script(context, environment))
    # A script starts with the ranks' settings, so that we can tell when it changes one.
    if threads := (options.threads_per_rank or 1) if rank == DRIVER else start.threads:
        chosen = set() if options.threads_per_rank else set(context.chosen_variables)
        chosen.update(from_program, (given.partition("=")[0] for given in options.env))
        if "OMP_NUM_THREADS" in chosen:
            chosen.add("OMP_THREAD_LIMIT")
        environment.update({name: str(threads) for name in THREAD_VARIABLES if name not in chosen})
    if options.gpu_per_rank and rank != DRIVER:
        for name in environment.keys() & GPU_VARIABLES:
            gpus = environment[name].split(",")
            environment[name] = gpus[local_rank % len(gpus)].strip()
    environment.update(CONDOR_MPI_NODE=str(site.node), CONDOR_MPI_NODES=str(site.nodes))
    environment["CONDOR_MPI_ATTEMPT"] = str(context.attempt)
    if rank != DRIVER:
        environment.update(
            CONDOR_MPI_RANK=str(rank),
            CONDOR_MPI_SIZE=str(sum(program.ranks for program in start.programs)),
            CONDOR_MPI_LOCAL_RANK=str(local_rank),
            CONDOR_MPI_LOCAL_SIZE=str(len(start.ranks)),
        )
    if options.per_node:
        environment.update(from_program, NODE_RANK=str(site.node))
        # Left alone, gloo goes by the host's name and NCCL by the first interface.
        environment.setdefault("GLOO_SOCKET_IFNAME", context.network.interface)
        environment.setdefault("NCCL_SOCKET_IFNAME", f"={context.network.interface}")
    if rank == DRIVER:
        context.script_environment = environment
    return environment


def _for_script(context: Context, environment: Mapping[str, str]) -> dict[str, str]:
    """Our mpirun comes first; in bash, even after the script has put another on its PATH."""
    paths, commands = (
        search_paths(locate(context.mpirun).prefix, environment),
        context.subfolder("commands"),
    )
    paths["PATH"] = f"{commands}:{paths.get('PATH') or environment.get('PATH', os.defpath)}"
    for name in ("mpirun", "mpiexec"):
        paths[f"BASH_FUNC_{name}%%"] = f'() {{ "$CONDOR_MPI_COMMANDS/{name}" "$@"; }}'
    return {**paths, "CONDOR_MPI_COMMANDS": commands}
