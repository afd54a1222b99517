"""Open MPI 4, whose daemon is orted, and 5, whose daemon is prted."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from condor_mpi.model.layout import LauncherArguments
from condor_mpi.mpi.adapter import Adapter, Environment, alias

_FEW_PAIRS = 256


class OpenMpi4(Adapter):
    rank_variable = "OMPI_COMM_WORLD_RANK"
    wants_terminal = True
    _option, _remote = "--mca", "rsh"

    def host_line(self, name: str, ranks: int) -> str:
        return f"{name} slots={ranks}"

    def hostfile(self, counts: Sequence[int]) -> str:
        """With all ranks on node 0 the launcher needs no daemon, and so no network."""
        if any(counts[1:]):
            return super().hostfile(counts)
        return f"{self.host_line('localhost', counts[0])}\n"

    def _own_settings(self, interfaces: str) -> dict[str, str]:
        return {"oob_tcp_if_include": interfaces, "if_base_do_not_resolve": "1"}

    def command(self, given: LauncherArguments) -> list[str]:
        settings = {
            "plm": self._remote,
            # Daemons look for the agent too, so it goes by a bare name that is on every PATH.
            f"plm_{self._remote}_agent": os.path.basename(given.agent),
            f"plm_{self._remote}_no_tree_spawn": "1",
            f"plm_{self._remote}_num_concurrent": str(len(given.counts) + 1),
            "ess_base_forward_signals": "none",  # it would only signal shims, and say so
            **self._own_settings(",".join(given.interfaces)),
        }
        if self.place.ports:
            low = self.place.ports[0]
            settings["oob_tcp_dynamic_ipv4_ports"] = f"{low}-{self._first_rank_port() - 1}"
        words = [self.mpi.launcher]
        for name, value in settings.items():
            if name not in given.extra:
                words += [self._option, name, value]
        words += ["--leave-session-attached", "--bind-to", "none", "--hostfile", given.hostfile]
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
    _option, _remote = "--prtemca", "ssh"

    def _own_settings(self, interfaces: str) -> dict[str, str]:
        # Its daemons refuse loopback; on one machine any of its other addresses will do.
        return {} if interfaces == "lo" else {"prte_if_include": interfaces}

    def daemon_defaults(self) -> dict[str, str]:
        return {}

    def daemon_command(self, command: str) -> str:
        return re.sub(r'\bess "?env"?', 'ess "slurm"', command)

    def daemon_environment(self) -> dict[str, str]:
        name = alias(self.place.node)
        return {"SLURM_JOBID": "1", "SLURM_NODEID": "0", "SLURMD_NODENAME": name}

    def hidden_from_ranks(self) -> Sequence[str]:
        return tuple(self.daemon_environment())
