"""Find out whether HTCondor, another batch system or a user has started us, and run as a node."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from condor_mpi.lean import json, signal
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.groups.attributes import SIZE as GROUP_SIZE
from condor_mpi.model.hints import TYPE_CHECKING, NoReturn
from condor_mpi.model.options import read_command
from condor_mpi.node.boot.supervisor import Origin, Supervisor
from condor_mpi.node.ranks.signals import FOR_THE_RANKS

if TYPE_CHECKING:
    from condor_mpi.batch.direct import Direct


def start(origin: Origin, words: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Run as a node, and exit. CondorMpiError is raised only before anything has been started."""
    if "_CONDOR_SCRATCH_DIR" in environment and words[:1] != ["--worker"]:
        from condor_mpi.batch.htcondor.job import HTCondor, read_ad

        job = read_ad(environment.get("_CONDOR_JOB_AD"))
        if job.expression(GROUP_SIZE) and "_CONDOR_PROCNO" not in environment:
            from condor_mpi.batch.htcondor.group import Group

            Supervisor(Group(environment, job), environment, origin, None).run(words)
        if (htcondor := HTCondor(environment, job)).has_chirp:
            Supervisor(htcondor, environment, origin, None).run(words)
        site = _direct(environment)
        site.begin()
        site.cpus, site.requested_cpus = htcondor.cpus, htcondor.requested_cpus
        site.chosen_variables = htcondor.chosen_variables
        site.stop_signals = htcondor.stop_signals
    elif words[:1] == ["--worker"]:
        site, words = _join(words[1:], environment)
    else:
        read_command(origin.defaults, words)
        site = _direct(environment)
        site.begin()
    _guarded(site, origin, words)


def _systems() -> Sequence[type[Direct]]:
    from condor_mpi.batch.direct import Direct
    from condor_mpi.batch.gridengine import GridEngine
    from condor_mpi.batch.pbs import Pbs

    return GridEngine, Pbs, Direct


def _direct(environment: Mapping[str, str]) -> Direct:
    return next(system for system in _systems() if system.is_here(environment))(environment)


def _join(words: Sequence[str], environment: Mapping[str, str]) -> tuple[Direct, Sequence[str]]:
    """Outside HTCondor, read what node 0 has assigned to this node. Returns its site and words."""
    try:
        spool, node = words
        with open(f"{spool}/assignment", "rb") as file:
            assignment = json.load(file)
    except (OSError, ValueError) as error:
        raise CondorMpiError(f"--worker is only for nodes that node 0 starts ({error}).") from error
    site = next(s for s in _systems() if s.name == assignment["system"])(environment)
    site.join(int(node), assignment)
    return site, assignment["words"]


def _guarded(site: Direct, origin: Origin, words: Sequence[str]) -> NoReturn:
    """Run as a supervisor under a watchdog, which on node 0 also starts the other nodes."""
    from condor_mpi.node.boot import watchdog

    workers = {}
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # under nohup
        site.stop_signals = set(site.stop_signals) - {signal.SIGHUP}
    passed = {*site.stop_signals, *FOR_THE_RANKS}
    signal.pthread_sigmask(signal.SIG_BLOCK, passed)
    try:
        if site.node == 0 and site.nodes > 1:
            workers = site.worker_commands(origin.wrapper(), words)
    except (OSError, CondorMpiError) as error:
        site.remove_spool()
        raise error if isinstance(error, CondorMpiError) else CondorMpiError(str(error)) from None
    pipe = watchdog.guard(site, workers, passed)
    Supervisor(site, site.environment, origin, (pipe, os.getppid())).run(words)
