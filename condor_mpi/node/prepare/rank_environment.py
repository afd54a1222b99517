"""Build a rank's environment: the slot's variables, then the launcher's, then the user's."""

from __future__ import annotations

import os
from collections.abc import Mapping

from condor_mpi.model.launch.variables import (
    GPU_VARIABLES,
    HIP_GPUS,
    ROCR_GPUS,
    SRUN_VARIABLES,
    THREAD_VARIABLES,
)
from condor_mpi.mpi.adapter import Adapter
from condor_mpi.mpi.detect import paths_for
from condor_mpi.node.prepare.preparation import Preparation
from condor_mpi.protocol.messages import DRIVER, Start


def rank_environment(
    node: Preparation,
    attempt: int,
    start: Start,
    rank: int,
    adapter: Adapter | None,
    from_launcher: Mapping[str, str],
    from_program: Mapping[str, str],
) -> dict[str, str]:
    site, options, local_rank = node.site, node.options, rank - start.ranks[0]
    environment = {**node.environment, **from_launcher, **options.variables}
    if adapter:
        environment.update(from_program)
        environment.update(adapter.search_paths(environment))
        environment = {**adapter.rank_defaults(environment), **environment}
    if rank == DRIVER:
        environment.update({**_for_script(node, environment), **from_program})
    # A driver starts with the ranks' thread counts, so that we can tell when it changes one.
    if threads := (options.threads_per_rank or 1) if rank == DRIVER else start.threads:
        chosen = set() if options.threads_per_rank else set(node.chosen_variables)
        chosen.update(from_program, (given.partition("=")[0] for given in options.env))
        if "OMP_NUM_THREADS" in chosen:
            chosen.add("OMP_THREAD_LIMIT")
        environment.update({name: str(threads) for name in THREAD_VARIABLES if name not in chosen})
    if options.gpu_per_rank and rank != DRIVER:
        left_whole = {ROCR_GPUS} if HIP_GPUS in environment else set()
        for name in (environment.keys() & GPU_VARIABLES) - left_whole:
            gpus = environment[name].split(",")
            environment[name] = gpus[local_rank % len(gpus)].strip()
    environment.update(CONDOR_MPI_NODE=str(site.node), CONDOR_MPI_NODES=str(site.nodes))
    environment["CONDOR_MPI_ATTEMPT"] = str(attempt)
    if rank != DRIVER:
        environment.update(
            CONDOR_MPI_RANK=str(rank),
            CONDOR_MPI_SIZE=str(start.size),
            CONDOR_MPI_LOCAL_RANK=str(local_rank),
            CONDOR_MPI_LOCAL_SIZE=str(len(start.ranks)),
        )
        if "SLURM_PROCID" in from_program:  # under srun
            environment.update(zip(SRUN_VARIABLES, map(str, (rank, local_rank, site.node))))
            environment["SLURM_NTASKS"] = environment["CONDOR_MPI_SIZE"]
    if options.per_node:
        environment.update(from_program, NODE_RANK=str(site.node))
        # Left alone, gloo goes by the host's name and NCCL by the first interface.
        environment.setdefault("GLOO_SOCKET_IFNAME", node.network.interface)
        environment.setdefault("NCCL_SOCKET_IFNAME", f"={node.network.interface}")
    return environment


def _for_script(node: Preparation, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that make a driver find our `mpirun` before the MPI's own."""
    from condor_mpi.node.script import bash_functions

    paths, commands = (
        paths_for(node.mpirun, environment),
        node.scratch.subfolder("commands"),
    )
    paths["PATH"] = f"{commands}:{paths.get('PATH') or environment.get('PATH', os.defpath)}"
    return {**paths, **bash_functions.variables(commands)}
