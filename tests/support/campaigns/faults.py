"""One seed is one job on a real pool, one fault at one moment, and a check of every promise."""

import hashlib
import random
import re
import signal
import time

from support import CONDA_MPIS, WaitTimeout, wait_until
from support.jobs import events
from support.jobs.common import POLICIES
from support.software import openmpiscript

NODES, SIZE = 3, 12_000_000
PHASES = ("starting", "meeting", "launching", "running", "delivering", "leaving")
DAEMONS = ("orted", "prted", "hydra_pmi_proxy")
NODE_TIMEOUT = 12
OUTAGE, LONG_OUTAGE = 5, 20  # seconds: less than that, and more
POOL = {"slots": 1, "cpus": 1}
PROGRAM = """#!/bin/sh
rank=${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}
[ $rank != 0 ] || mktemp {shared}/run.XXXXXX >/dev/null
{gated} {shared} || exit
yes $rank | head -c {size} >result.$rank || exit 3
echo done $rank
touch {shared}/finished.$rank
[ $rank != {failing} ] || exit 7
"""


class Case:
    def __init__(self, seed, theirs=False):
        self._die = die = random.Random(seed)
        self.fault = list(FAULTS)[seed % len(FAULTS)]
        phases = ("launching", "running") if self.fault in ("rank", "daemon") else PHASES
        self.mpi, self.phase = die.choice(CONDA_MPIS), die.choice(phases)
        self.policy, self.node = die.choice(POLICIES), die.randrange(NODES)
        self.failing = die.choice([-1, -1, -1, NODES - 1])  # the rank that exits with 7 at its end
        self._theirs, self.why, self.struck = theirs, "", True
        if theirs:
            self.mpi = openmpiscript.MPI
            self.node = max(self.node, int(self.fault == "daemon"))  # its node 0 has none
        if self.fault == "schedd":  # else HTCondor waits 40 minutes for the nodes that it rejected
            self.policy = {}
        policy = "WAIT_FOR_ALL" if self.policy else "default policy"
        self.title = (
            f"seed {seed}: {self.fault}, node {self.node}, {self.phase}, {self.mpi.name}, {policy}"
        ) + ", failing" * (self.failing > 0)

    def run(self, pool):
        """Returns the promises that were broken."""
        self.pool, self.shared = pool, pool.shared_dir()
        self.disk = pool.small_disk(96)  # a restart stages its output beside the earlier one
        if self.fault == "node-disk":
            self.scratches = {host: pool.small_scratch(host, 64) for host in pool.execute_hosts}
        self.job = self._submit()
        self._await_phase()
        self.struck, self.outcome = not self.job.ended, "did not end"
        had_finished = len(list(self.shared.glob("finished.*"))) == NODES
        self.was_final = self._recorded('"listed"') and self._recorded('"(finished|failed)"')
        if self.struck:
            FAULTS[self.fault][0](self)
        (self.shared / "go").touch()
        try:
            # A hold can still catch a job whose end is in the log.
            wait_until(lambda: self.job.ended and not self._queued(), 120)
            result = self.job.wait(10)
        except AssertionError:
            return ["did not end"]
        removed = self.job.events(events.ABORTED)
        end = "removed" if removed else f"exit {result.exit_code or result.signal or 0}"
        self.outcome = end.replace("exit", "signal" if result.signal else "exit")
        self.outcome += " after a restart" * (result.starts > 1)
        self.outcome += ", computed twice" * (had_finished and self._runs() > 1)
        return sorted({promise for promise, kept in self._promises(result) if not kept})

    def _submit(self):
        gated, job_dir = self.mpi.build("tests/support/programs/gated.c"), self.disk.job_dir
        (job_dir / "program").write_text(
            PROGRAM.format(shared=self.shared, gated=gated, size=SIZE, failing=self.failing)
        )
        (job_dir / "program").chmod(0o755)  # openmpiscript does that on node 0 only
        keep = self.pool.shared_dir()
        lines = {"options": ["--keep-dir", keep, "--node-timeout", NODE_TIMEOUT, "--grace", 3]}
        lines["options"] += ["--ranks-per-node", 1, "--rendezvous-timeout", 60]
        if self._theirs:
            lines = {"executable": openmpiscript.script()}
        return self.pool.submit(
            job_dir, "program", mpi=self.mpi, transfer_input_files="program", **lines, **self.policy
        )

    def _runs(self):
        return len(list(self.shared.glob("run.*")))

    def _queued(self):
        return self.pool.on("ap", "condor_q", "-all", self.job.cluster, "-af", "ProcId").stdout

    def _recorded(self, pattern):
        record = self.disk.job_dir / ".condor-mpi" / self.job.id / "events.jsonl"
        return record.exists() and re.search(pattern, record.read_text())

    def _await_phase(self):
        def all_ranks(mark):
            self.job.wait_until(lambda: len(list(self.shared.glob(f"{mark}.*"))) == NODES, 120)

        self.host = self.job.host_of(self.node)
        if self.phase == "starting":
            return
        for node in range(NODES):
            self.job.host_of(node)
        if self.phase == "launching":
            self.job.wait_until(lambda: any(self.shared.glob("run.*")), 120)
        if self.phase in PHASES[3:]:
            all_ranks("ready")
        if self.phase in PHASES[4:]:
            (self.shared / "go").touch()
            all_ranks("finished")
        if self.phase == "leaving":
            wait_until(lambda: self.job.ended or any(self.disk.job_dir.glob("result.*")), 120)
        else:
            time.sleep(self._die.random() * 0.3)  # the moment, which is part of the case

    def _promises(self, result):
        def gone():
            return not self.pool.surviving_processes()

        try:
            yield "a process survived", wait_until(gone, 45)
        except WaitTimeout:
            yield "a process survived", False
        own_code = 7 if self.failing > 0 else 0
        yield "exit 0 though a rank failed", not own_code or result.exit_code != 0
        if result.exit_code == 0 or (result.exit_code == 7 and self.fault in PASSING):
            for rank in range(NODES):
                path, whole = self.disk.job_dir / f"result.{rank}", b"%d\n" % rank * (SIZE // 2)
                digest = hashlib.sha256(path.read_bytes() if path.exists() else b"").digest()
                yield "output is missing", digest == hashlib.sha256(whole).digest()
            done = sorted(re.findall(r"done (\d)", result.stdout))
            yield "stdout is missing", done == [str(rank) for rank in range(NODES)]
        runs = self._runs()
        yield "finished work ran again", runs <= 1 or not self.was_final
        # An MPI may refuse to start without its link, and then `why` must say so.
        if self.fault in PASSING and not (self.fault == "cable" and "MPI_Init" in result.stderr):
            yield "a passing fault was not survived", (result.exit_code, runs) == (own_code, 1)
        if self.fault != "remove":
            yield "the job was removed", not self.job.events(events.ABORTED)
        if not self._theirs and (result.exit_code != own_code or result.starts > 1):
            self.why = self.pool.cli("why", self.job.id, cwd=self.disk.job_dir, check=False).stdout
            yield "`why` does not name the cause", re.search(FAULTS[self.fault][1], self.why)

    def find(self, chosen):
        return [process for process in self.job.processes(self.node) if chosen(process)]

    def kill(self, chosen, number=signal.SIGKILL):
        """There may be no such process any more."""
        victims = self.find(chosen)
        for process in victims:
            self.pool.on(process.host, "kill", f"-{int(number)}", process.pid, check=False)
        return victims


def _kill_named(*names):
    def named(process):
        return process.name in names

    def fault(case):
        case.job.wait_until(lambda: case.find(named), 120, f"one of {names}")
        case.kill(named)

    return fault


def _kill_wrapper(case):
    case.struck = bool(case.kill(lambda process: process.parent == case.job.starter_pid(case.node)))


def _kill_starter(case):
    case.pool.on(case.host, "kill", "-KILL", case.job.starter_pid(case.node), check=False)


def _for_a_while(case, fault, seconds=OUTAGE):
    with fault:
        (case.shared / "go").touch()
        time.sleep(seconds)


def _pull_cable(case, seconds=OUTAGE):
    _for_a_while(case, case.pool.cable_pulled(case.host), seconds)


def _freeze(case, seconds=OUTAGE):
    frozen = case.kill(lambda process: True, signal.SIGSTOP)
    time.sleep(seconds)
    case.kill(lambda process: process.pid in {one.pid for one in frozen}, signal.SIGCONT)


def _command(name):
    return lambda case: case.pool.on("ap", name, case.job.cluster, check=False)


def _evict(case):
    case.pool.on("ap", "condor_vacate", "-name", case.job.slot_of(case.node), check=False)


def _hold(case):
    _command("condor_hold")(case)
    job = case.job
    wait_until(lambda: job.ended or (job.events(events.HELD) and not job.processes()), 60)
    _command("condor_release")(case)
    wait_until(lambda: job.ended or job.events(events.RELEASED), 60)


# Each with what `why` must then say.
FAULTS = {
    "rank": (_kill_named("gated"), r"rank \d on node"),
    "daemon": (_kill_named(*DAEMONS), r"daemon on node"),
    "wrapper": (_kill_wrapper, r"was lost|wrapper (was killed|ended)|is lost|did not arrive"),
    "starter": (_kill_starter, r"starter|was lost|is lost|did not arrive|wrapper ended"),
    "shadow": (lambda case: case.pool.kill_shadows(), r"shadow|access point"),
    "schedd": (lambda case: case.pool.crash_schedd(), r"schedd|shadow|access point"),
    "cable": (_pull_cable, r"lost|link eth0"),
    "long-cable": (lambda case: _pull_cable(case, LONG_OUTAGE), r"lost|link eth0|daemon|launcher"),
    "reset": (lambda case: case.pool.reset_connections(), r"connection"),
    "home-disk": (lambda case: _for_a_while(case, case.disk.full()), r"No space"),
    "node-disk": (
        lambda case: _for_a_while(case, case.scratches[case.host].full()),
        r"No space|was free",
    ),
    "freeze": (_freeze, r"lost"),
    "long-freeze": (lambda case: _freeze(case, LONG_OUTAGE), r"lost"),
    "evict": (_evict, r"evict|SIGTERM|signal 15"),
    "hold": (_hold, r"held|hold"),
    "vacate": (_command("condor_vacate_job"), r"vacate|evict"),
    "remove": (_command("condor_rm"), r"removed"),
    "suspend": (_command("condor_suspend"), r"suspend|vacate|evict"),
}
PASSING = ("cable", "home-disk", "freeze")
