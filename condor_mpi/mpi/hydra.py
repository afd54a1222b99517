"""Hydra, the launcher of MPICH and MVAPICH, and Intel MPI's variant of it."""

from __future__ import annotations

from collections.abc import Sequence

from condor_mpi.lean import re
from condor_mpi.model.launch.installation import MVAPICH
from condor_mpi.model.launch.layout import LauncherArguments
from condor_mpi.mpi.adapter import Adapter, Environment, alias


class Hydra(Adapter):
    rank_variable = "PMI_RANK"

    def hostfile(self, given: LauncherArguments) -> str:
        return "".join(f"{alias(node)}:{count}\n" for node, count in given.slots())

    def _own_words(self, given: LauncherArguments) -> list[str]:
        words = ["-launcher", "rsh", "-launcher-exec", given.agent]
        return [*words, "-localhost", self.place.address, "-f", given.hostfile]

    def command(self, given: LauncherArguments) -> list[str]:
        words = [self.mpi.launcher, *self._own_words(given)]
        words += ["-usize", str(given.room)] * ("-usize" not in given.extra)
        # Without -envnone, node 0's environment would override every other node's. With -genvnone
        # in its place, MPICH's daemon fails at the first spawn.
        return [*words, *given.extra, *given.segments("-envnone", "-wdir")]

    def daemon_command(self, command: str) -> str:
        """Lead an IPv6 control address through a relay. Unlike ranks, Hydra knows only IPv4."""

        def relayed(found: re.Match[str]) -> str:
            return f"--control-port 127.0.0.1:{self.place.relay(found[1], int(found[2]))}"

        return re.sub(r"--control-port (\S*:\S*):(\d+)", relayed, command)

    def _ports(self) -> dict[str, str]:
        if not self.place.ports:
            return {}
        ports = "{}:{}".format(*self.place.ports)
        return {"MPIR_CVAR_CH3_PORT_RANGE": ports, "I_MPI_PORT_RANGE": ports}

    def launcher_environment(self) -> dict[str, str]:
        # MPICH 5 looks up each alias, which takes 10 s where DNS is silent.
        return {**self._ports(), "RES_OPTIONS": "attempts:0"}

    def daemon_environment(self) -> dict[str, str]:
        return self._ports()

    def rank_defaults(self, environment: Environment) -> dict[str, str]:
        settings = {**super().rank_defaults(environment), **self._ports()}
        if self.mpi.family == MVAPICH:  # MVAPICH2 would bind every slot's ranks to the same cores
            settings["MV2_ENABLE_AFFINITY"] = "0"
        return {**settings, "MPIR_CVAR_CH3_INTERFACE_HOSTNAME": self.place.address}

    def hidden_from_ranks(self) -> Sequence[str]:
        return ("MPIR_CVAR_CH3_INTERFACE_HOSTNAME",)  # Hydra puts the alias there


class IntelHydra(Hydra):
    def _own_words(self, given: LauncherArguments) -> list[str]:
        words = ["-bootstrap", "rsh", "-bootstrap-exec", given.agent]
        words += ["-branch-count", str(len(given.hosts) + 1), "-iface", self.place.interface]
        return [*words, "-machinefile", given.hostfile]  # -f would ignore the counts

    def launcher_environment(self) -> dict[str, str]:
        return {**super().launcher_environment(), "I_MPI_PIN": "0"}

    def daemon_environment(self) -> dict[str, str]:
        return {**super().daemon_environment(), "I_MPI_PIN": "0"}

    def rank_defaults(self, environment: Environment) -> dict[str, str]:
        return {**super().rank_defaults(environment), "I_MPI_PIN": "0"}
