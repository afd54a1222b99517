"""Open MPI 4, whose daemon is orted, and 5, whose daemon is prted."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from condor_mpi.model.layout import LauncherArguments
from condor_mpi.mpi import spawn
from condor_mpi.mpi.adapter import Adapter, Environment, alias

_FEW_PAIRS = 256


def _ranks_per_node(given: LauncherArguments) -> int:
    """A rule that keeps the ranks off the room for spawning, if one is needed and will do."""
    *earlier, last = [host for host in given.hosts if host.ranks]
    counts = {host.ranks for host in earlier}
    is_needed = any(host.ranks < host.room for host in earlier)
    is_regular = given.hosts[0].ranks and len(counts) == len(given.programs) == 1
    return max(counts) if is_needed and is_regular and last.ranks <= max(counts) else 0


class OpenMpi4(Adapter):
    rank_variable = "OMPI_COMM_WORLD_RANK"
    wants_terminal = True
    _option, _remote, _runtime = "--mca", "rsh", "orte"

    def hostfile(self, given: LauncherArguments) -> str:
        """With all ranks on node 0 the launcher needs no daemon, and so no network."""
        is_local = [host.node for host in given.hosts] == [0]
        names = ["localhost"] if is_local else [alias(host.node) for host in given.hosts]
        # Ranks fill the nodes in turn. Without a rule, only the last ones can show their room.
        last = max(at for at, host in enumerate(given.hosts) if host.ranks)
        shown_from = 0 if _ranks_per_node(given) else last
        slots = (h.room if at >= shown_from else h.ranks for at, h in enumerate(given.hosts))
        return "".join(f"{name} slots={count}\n" for name, count in zip(names, slots) if count)

    def _for_spawning(self) -> list[str]:
        """The head keeps count of the free CPUs, and explains when there are none."""
        return ["--oversubscribe", "--mca", "orte_fork_agent", spawn.SHIM]

    def is_of_launcher(self, variable: str) -> bool:
        its_own = variable.startswith(("OMPI_", "PMIX_", "PRTE_", "ORTE_", "OPAL_"))
        return its_own and variable not in self.rank_defaults({})

    def _own_settings(self, interfaces: str) -> dict[str, str]:
        return {"oob_tcp_if_include": interfaces, "if_base_do_not_resolve": "1"}

    def command(self, given: LauncherArguments) -> list[str]:
        settings = {
            "plm": self._remote,
            # Daemons look for the agent too, so it goes by a bare name that is on every PATH.
            f"plm_{self._remote}_agent": os.path.basename(given.agent),
            f"plm_{self._remote}_no_tree_spawn": "1",
            f"plm_{self._remote}_num_concurrent": str(len(given.hosts) + 1),
            "ess_base_forward_signals": "none",  # it would only signal shims, and say so
            # Else the launcher's own host counts too, in MPI_UNIVERSE_SIZE.
            f"{self._runtime}_set_default_slots": "0",
            **self._own_settings(",".join(given.interfaces)),
        }
        if self.place.ports:
            low = self.place.ports[0]
            settings["oob_tcp_dynamic_ipv4_ports"] = f"{low}-{self._first_rank_port() - 1}"
        words = [self.mpi.launcher]
        for name, value in settings.items():
            if name not in given.extra:
                words += [self._option, name, value]
        words += ["--leave-session-attached", "--bind-to", "none"]
        words += ["--hostfile", given.hostfile, *self._for_spawning() * given.may_spawn]
        if (per_node := _ranks_per_node(given)) and "--map-by" not in given.extra:
            words += ["--map-by", f"ppr:{per_node}:node"]
        return [*words, *given.extra, *given.segments("--wdir")]

    def _first_rank_port(self) -> int:
        """The launcher binds every port that it may use, so ranks get a range of their own."""
        assert self.place.ports
        low, high = self.place.ports
        return low + (high - low + 1) // 2

    def launcher_environment(self) -> dict[str, str]:
        return {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}

    def daemon_defaults(self) -> dict[str, str]:
        """Clearing PMIx 3's shared store is half of a daemon's start.

        Without it a rank asks the daemon for each peer's address, which is cheaper while few.
        """
        return {"PMIX_MCA_gds": "hash"} if self.place.pairs <= _FEW_PAIRS else {}

    def rank_defaults(self, environment: Environment) -> dict[str, str]:
        settings = super().rank_defaults(environment)
        if "OMPI_MCA_btl_tcp_if_exclude" not in environment:
            settings["OMPI_MCA_btl_tcp_if_include"] = self.place.interface
        # Segment names collide where two slots share /dev/shm.
        for component in ("btl_vader", "osc_sm", "osc_rdma"):
            settings[f"OMPI_MCA_{component}_backing_directory"] = self.place.shared_memory
        if self.place.ports:
            first = self._first_rank_port()
            settings["OMPI_MCA_btl_tcp_port_min_v4"] = str(first)
            settings["OMPI_MCA_btl_tcp_port_range_v4"] = str(self.place.ports[1] - first + 1)
        return settings


class OpenMpi5(OpenMpi4):
    """Two daemons on one host hang unless each takes its alias as its name.

    Only the start-up meant for Slurm lets us give a daemon its name.
    """

    needs_home = True
    _option, _remote, _runtime = "--prtemca", "ssh", "prte"

    def _own_settings(self, interfaces: str) -> dict[str, str]:
        # Its daemons refuse loopback; on one machine any of its other addresses will do.
        return {} if interfaces == "lo" else {"prte_if_include": interfaces}

    def _for_spawning(self) -> list[str]:
        """If it may oversubscribe, it puts all spawned processes on one node."""
        return [self._option, "odls_base_exec_agent", spawn.SHIM]

    def daemon_defaults(self) -> dict[str, str]:
        return {}

    def daemon_command(self, command: str) -> str:
        return re.sub(r'\bess "?env"?', 'ess "slurm"', command)

    def daemon_environment(self) -> dict[str, str]:
        name = alias(self.place.node)
        return {"SLURM_JOBID": "1", "SLURM_NODEID": "0", "SLURMD_NODENAME": name}

    def hidden_from_ranks(self) -> Sequence[str]:
        return tuple(self.daemon_environment())
