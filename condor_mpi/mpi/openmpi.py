"""Adapters for Open MPI 4, whose daemon is orted, and for 5 and 6, whose daemon is prted."""

from __future__ import annotations

import os
from collections.abc import Sequence

from condor_mpi.lean import re
from condor_mpi.model.launch.installation import Installation
from condor_mpi.model.launch.layout import LauncherArguments
from condor_mpi.mpi import spawn
from condor_mpi.mpi.adapter import Adapter, Environment, Place, alias
from condor_mpi.mpi.mca_files import parameters_in_files

_FEW_PAIRS = 256
_NO_DEVICES = {"HWLOC_COMPONENTS": "-linuxio,-linuxpci,-pci,-opencl,-cuda,-nvml,-gl"}
# Open MPI gives up TCP if interfaces are both included and excluded, wherever those were set.
_DAEMONS_EXCLUDE = {"oob_tcp_if_exclude", "prte_if_exclude"}
_INCLUDE, _EXCLUDE = "btl_tcp_if_include", "btl_tcp_if_exclude"


def _ranks_per_node(given: LauncherArguments) -> int:
    """Return N for `--map-by ppr:N:node`, or 0 if that rule is not needed or does not fit.

    The rule keeps the ranks off the CPUs that are left free for spawned processes.
    """
    *earlier, last = [host for host in given.hosts if host.ranks]
    counts = {host.ranks for host in earlier}
    is_needed = any(host.ranks < host.room for host in earlier)
    is_regular = given.hosts[0].ranks and len(counts) == len(given.programs) == 1
    return max(counts) if is_needed and is_regular and last.ranks <= max(counts) else 0


class OpenMpi4(Adapter):
    rank_variable = "OMPI_COMM_WORLD_RANK"
    wants_terminal = closes_every_descriptor = True
    _option, _remote, _runtime = "--mca", "rsh", "orte"
    _mapping = ""  # of ranks to nodes, if it must be on the command line
    _for_ports: Sequence[str] = ("oob_tcp_dynamic_ipv4_ports",)

    def __init__(self, mpi: Installation, place: Place) -> None:
        super().__init__(mpi, place)
        self._in_files = parameters_in_files(mpi.prefix, place.environment)
        in_variables = {name.partition("_MCA_")[2] for name in place.environment}
        self._daemons_exclude = not _DAEMONS_EXCLUDE.isdisjoint((*self._in_files, *in_variables))

    def _overridden(self) -> dict[str, str]:
        """Settings that replace the site's, as we choose the nodes and the order of ranks."""
        return {
            "OMPI_MCA_orte_default_hostfile": os.devnull,
            "OMPI_MCA_rmaps_base_mapping_policy": "slot",
            "OMPI_MCA_rmaps_base_ranking_policy": "slot",
            **self._without_others("OMPI_MCA_oob_tcp_if_exclude"),
        }

    def _without_others(self, variable: str) -> dict[str, str]:
        others = self.place.others
        return {variable: ",".join(others)} if self._daemons_exclude and others else {}

    def hostfile(self, given: LauncherArguments) -> str:
        """If all ranks are on node 0 it names localhost, which needs no daemon and no network."""
        is_local = [host.node for host in given.hosts] == [0]
        names = ["localhost"] if is_local else [alias(host.node) for host in given.hosts]
        # Ranks fill the nodes in turn. So without a `ppr` rule, spare slots can be listed only from
        # the last node with ranks on.
        last = max(at for at, host in enumerate(given.hosts) if host.ranks)
        shown_from = 0 if _ranks_per_node(given) else last
        slots = (h.room if at >= shown_from else h.ranks for at, h in enumerate(given.hosts))
        return "".join(f"{name} slots={count}\n" for name, count in zip(names, slots) if count)

    def _for_spawning(self) -> list[str]:
        """Options for MPI_Comm_spawn. The head counts the free CPUs, and explains any lack."""
        return ["--oversubscribe", "--mca", "orte_fork_agent", spawn.SHIM]

    def is_of_launcher(self, variable: str) -> bool:
        its_own = variable.startswith(("OMPI_", "PMIX_", "PRTE_", "ORTE_", "OPAL_"))
        return its_own and variable not in self.rank_defaults({})

    def _own_settings(self, interfaces: str) -> dict[str, str]:
        network = {} if self._daemons_exclude else {"oob_tcp_if_include": interfaces}
        return {**network, "if_base_do_not_resolve": "1"}

    def command(self, given: LauncherArguments) -> list[str]:
        settings = {
            "plm": self._remote,
            # Daemons look for the agent too, so it goes by a bare name that is on every PATH.
            f"plm_{self._remote}_agent": os.path.basename(given.agent),
            f"plm_{self._remote}_no_tree_spawn": "1",
            f"plm_{self._remote}_num_concurrent": str(len(given.hosts) + 1),
            "ess_base_forward_signals": "none",  # it would only signal shims, and say so
            # Without this, the launcher's own host would count in MPI_UNIVERSE_SIZE too.
            f"{self._runtime}_set_default_slots": "0",
            # Threads that start processes garble the PATH for each other, and then miss the shim.
            "odls_base_num_threads": "0",
            "odls_base_max_threads": "0",
            **self._own_settings(",".join(given.interfaces)),
        }
        if self.place.ports:
            low = self.place.ports[0]
            settings.update(dict.fromkeys(self._for_ports, f"{low}-{self._first_rank_port() - 1}"))
        words = [self.mpi.launcher]
        for name, value in settings.items():
            if name not in given.extra:
                words += [self._option, name, value]
        words += ["--leave-session-attached", "--bind-to", "none"]
        words += ["--hostfile", given.hostfile, *self._for_spawning() * given.may_spawn]
        mapping = f"ppr:{count}:node" if (count := _ranks_per_node(given)) else self._mapping
        if mapping and {"--map-by", "--mapby"}.isdisjoint(given.extra):
            words += ["--map-by", mapping]
        return [*words, *given.extra, *given.segments("--wdir")]

    def _first_rank_port(self) -> int:
        """Where the ranks' half of the ports begins. The launcher binds all of its own half."""
        assert self.place.ports
        low, high = self.place.ports
        return low + (high - low + 1) // 2

    def launcher_environment(self) -> dict[str, str]:
        as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
        return {**as_root, **self._overridden()}

    def daemon_environment(self) -> dict[str, str]:
        """Without a fast network, no choice depends on a host's devices. So skip the search."""
        is_needed = self.place.has_fabric or "HWLOC_COMPONENTS" in self.place.environment
        return {**self._overridden(), **({} if is_needed else _NO_DEVICES)}

    def daemon_defaults(self) -> dict[str, str]:
        """In a small job, turn off PMIx 3's shared store, which takes half of a daemon's start.

        Without it a rank asks the daemon for each peer's address, which is cheaper for few peers.
        """
        return {"PMIX_MCA_gds": "hash"} if self.place.pairs <= _FEW_PAIRS else {}

    def _ranks_network(self, environment: Environment) -> dict[str, str]:
        """Choose the ranks' TCP interfaces. The site's choice stands, unless the user named one."""
        place = self.place
        if f"OMPI_MCA_{_EXCLUDE}" in environment:
            return {}
        if _EXCLUDE in self._in_files:
            return {f"OMPI_MCA_{_EXCLUDE}": ",".join(place.others)} if place.others else {}
        # Debian's Open MPI 6 comes with only loopback included, which leads to no other host.
        included = self._in_files.get(_INCLUDE, "lo").strip('"').split(",")
        is_usable = any(not re.match(r"\s*(lo\s*$|127\.)", name) for name in included)
        site_decides = is_usable and not place.others
        return {} if site_decides else {f"OMPI_MCA_{_INCLUDE}": place.interface}

    def rank_defaults(self, environment: Environment) -> dict[str, str]:
        settings = {**super().rank_defaults(environment), **self._ranks_network(environment)}
        # Segment names collide where two slots share /dev/shm.
        for component in ("btl_vader", "osc_sm", "osc_rdma"):
            settings[f"OMPI_MCA_{component}_backing_directory"] = self.place.shared_memory
        if self.place.ports:
            first = self._first_rank_port()
            settings["OMPI_MCA_btl_tcp_port_min_v4"] = str(first)
            settings["OMPI_MCA_btl_tcp_port_range_v4"] = str(self.place.ports[1] - first + 1)
        return settings


class OpenMpi5(OpenMpi4):
    """Open MPI 5. Two of its daemons on one host hang unless each takes its alias as its name.

    Only the start-up meant for Slurm lets us give a daemon its name.
    """

    needs_home, closes_every_descriptor = True, False
    _mapping = "slot"
    _option, _remote, _runtime = "--prtemca", "ssh", "prte"
    _for_ports = (*OpenMpi4._for_ports, "prte_dynamic_ipv4_ports")  # the second from PRRTE 4 on

    def _overridden(self) -> dict[str, str]:
        return {
            "PRTE_MCA_prte_default_hostfile": os.devnull,
            **self._without_others("PRTE_MCA_prte_if_exclude"),
        }

    def _own_settings(self, interfaces: str) -> dict[str, str]:
        # Its daemons refuse loopback; on one machine any of its other addresses will do.
        return (
            {} if interfaces == "lo" or self._daemons_exclude else {"prte_if_include": interfaces}
        )

    def _for_spawning(self) -> list[str]:
        """Omits --oversubscribe, with which Open MPI 5 puts all spawned processes on one node."""
        return [self._option, "odls_base_exec_agent", spawn.SHIM]

    def daemon_defaults(self) -> dict[str, str]:
        return {}

    def daemon_command(self, command: str) -> str:
        """Have the daemon use the Slurm start-up, and insist on it if nodes share a host.

        A build without Slurm support then fails at once. If no host is shared, it uses another.
        """
        start_up = "slurm" if self.place.hosts_are_shared else "^hnp"
        return re.sub(r'\bess "?env"?', f'ess "{start_up}"', command)

    def daemon_environment(self) -> dict[str, str]:
        as_in_slurm = {"SLURM_JOBID": "1", "SLURM_NODEID": "0"}
        return {**self._overridden(), **as_in_slurm, "SLURMD_NODENAME": alias(self.place.node)}

    def hidden_from_ranks(self) -> Sequence[str]:
        return tuple(self.daemon_environment())


class OpenMpi6(OpenMpi5):
    """Open MPI 6, and any later version."""

    def rank_defaults(self, environment: Environment) -> dict[str, str]:
        """Use UCX if nodes share a host.

        Open MPI's own TCP cannot join two nodes that have the same address, and may then hang.
        """
        settings, place = super().rank_defaults(environment), self.place
        if place.hosts_are_shared and not place.has_fabric and "pml" not in self._in_files:
            settings["OMPI_MCA_pml"] = "ucx"
            settings["OMPI_MCA_pml_ucx_tls"] = settings["OMPI_MCA_pml_ucx_devices"] = "any"
        return settings
