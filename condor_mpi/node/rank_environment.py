"""The environment of one rank: its own slot's, then the launcher's, then the user's wishes."""

from __future__ import annotations

import os
from collections.abc import Mapping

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
GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ROCR_VISIBLE_DEVICES")


def rank_environment(
    context: Context,
    start: Start,
    rank: int,
    adapter: Adapter | None,
    from_launcher: Mapping[str, str],
    from_program: Mapping[str, str],
) -> dict[str, str]:
    site, options, local_rank = context.site, context.options, rank - start.ranks[0]
    environment = dict(context.environment)
    if adapter:
        environment.update(adapter.search_paths(environment))
        environment.update(from_launcher)
        environment = {**adapter.rank_defaults({**environment, **from_program}), **environment}
        if adapter.needs_home and "HOME" not in environment:
            environment["HOME"] = context.subfolder("home")
    if rank == DRIVER:
        environment.update(_for_script(context, environment))
    # A script starts with the ranks' settings, so that we can tell when it changes one.
    if threads := (options.threads_per_rank or 1) if rank == DRIVER else start.threads:
        chosen = set() if options.threads_per_rank else set(context.chosen_variables)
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
        environment["NODE_RANK"] = str(site.node)
    for name, equals, value in (given.partition("=") for given in options.env):
        if equals:
            environment[name] = value
    if rank == DRIVER:
        context.script_environment = environment
    return {**environment, **from_program}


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
