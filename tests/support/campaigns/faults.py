"""One seed is one job on a real pool, one or two faults, and a check of every promise.

The job has no option but the choice of its MPI. Its program rewrites an input, replaces the results
of an earlier job, writes through a symbolic link, and writes one file from all ranks.
"""

import random
import re
import signal
import time

from support import CONDA_MPIS, WaitTimeout, wait_until
from support.jobs import events
from support.jobs.common import POLICIES
from support.software import openmpiscript
from support.software.image import STABLE, TESTING

NODES, SIZE, SLAB = 3, 12_000_000, 8192
PHASES = ("starting", "meeting", "launching", "running", "delivering", "leaving")
DAEMONS = ("orted", "prted", "hydra_pmi_proxy")
OUTAGE, LONG_OUTAGE = 5, 70  # seconds: less than the default --node-timeout, and more
TO_END = 900  # beyond the default --rendezvous-timeout
POOL = {"slots": 1, "cpus": 1}
PROGRAM = """#!/bin/sh
rank=${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}
advance() {{ [ $rank != 0 ] || echo $(($(cat state) + 1)) >state; }}
[ $rank != 0 ] || mktemp {shared}/run.XXXXXX >/dev/null
advance
{gated} {shared} || exit
advance
yes $rank | head -c {size} >result.$rank || exit 3
head -c {slab} result.$rank | dd of=field bs={slab} seek=$rank conv=notrunc status=none || exit 3
[ $rank != 1 ] || echo linked >link || exit 3
echo done $rank
touch {shared}/finished.$rank
[ $rank != {failing} ] || exit 7
"""
EARLIER = {f"result.{rank}": b"an earlier job's result %d\n" % rank for rank in range(NODES)}


def expected():
    """What an undisturbed run leaves."""
    lines = [b"%d\n" % rank for rank in range(NODES)]
    results = {f"result.{rank}": line * (SIZE // 2) for rank, line in enumerate(lines)}
    field = b"".join(line * (SLAB // 2) for line in lines)
    return {**results, "field": field, "state": b"12\n", "target": b"linked\n"}


class Case:
    """The first seeds have one fault each, and a submit file for the parallel universe."""

    def __init__(self, seed, theirs=False):
        self._die = die = random.Random(seed)
        turn, number = divmod(seed, len(FAULTS))
        self.faults = [list(FAULTS)[number]]
        phases = ("launching", "running") if self.faults[0] in ("rank", "daemon") else PHASES
        self.mpi, self.phase = die.choice(CONDA_MPIS), die.choice(phases)
        self.policy, self.node = die.choice(POLICIES), die.randrange(NODES)
        self.failing = die.choice([-1, -1, -1, NODES - 1])  # the rank that exits with 7 at its end
        self.way = ("file", "--group", "--no-group", "--group")[0 if theirs else turn % 4]
        self.suite = TESTING if turn // 4 % 2 and not theirs else STABLE
        if turn % 5 == 4:
            self.faults.append(die.choice(SECOND_FAULTS))
        self._theirs, self.why, self.struck = theirs, "", True
        self._holds, self._released = 0, False
        if theirs:
            self.mpi = openmpiscript.MPI
            self.node = max(self.node, int("daemon" in self.faults))  # its node 0 has none
        # After a crash, HTCondor would wait 40 minutes for the nodes that it has rejected.
        if "schedd" in self.faults or self.way != "file":
            self.policy = {}
        facts = " and ".join(self.faults), f"node {self.node}", self.phase, self.mpi.name
        facts += self.suite, "WAIT_FOR_ALL" if self.policy else self.way
        self.title = f"seed {seed}: {', '.join(facts)}" + ", failing" * (self.failing > 0)

    @property
    def is_group(self):
        return self.way == "--group"

    def run(self, pool, options=(), to_end=TO_END):
        """Returns the promises that were broken."""
        self.pool, self.shared, self._options = pool, pool.shared_dir(), options
        self.disk = pool.small_disk(96)  # a restart stages its output beside the earlier one
        if "node-disk" in self.faults:
            self.scratches = {host: pool.small_scratch(host, 64) for host in pool.execute_hosts}
        self.job = self._submit()
        self._await_phase()
        self.struck, self.outcome = not self.job.ended, "did not end"
        had_finished = len(list(self.shared.glob("finished.*"))) == NODES
        is_kept = any((copy / "result").exists() for copy in pool.kept_copies())
        is_recorded = self._recorded('"listed"') and self._recorded('"(finished|failed)"')
        self.was_final = is_kept or is_recorded
        for pause, fault in zip((0, 5 * self._die.random()), self.faults):
            time.sleep(pause)  # which is part of the case
            if not self.job.ended:
                FAULTS[fault][0](self)
        (self.shared / "go").touch()
        try:
            wait_until(self._is_over, to_end)
            if cause := self.stranded():
                self.outcome, pool.damaged = f"left in the queue, and `why` says '{cause}'", True
                gives_up = pool.cli("wait", self.job.id, check=False).returncode == 125
                promises = (*self._nothing_is_lost(), ("`wait` does not give up", gives_up))
                return sorted(promise for promise, kept in promises if not kept)
            result = self.job.wait(10)
        except AssertionError as error:
            self.why = str(error).partition("\n")[0]
            return ["did not end"]
        end = "removed" if self._was_removed() else f"exit {result.exit_code or result.signal or 0}"
        self.outcome = end.replace("exit", "signal" if result.signal else "exit")
        self._is_dropped = self._was_dropped()
        self.outcome += " by HTCondor, which `why` says" * self._is_dropped
        self.outcome += " after a restart" * (result.starts > 1)
        self.outcome += ", released" * self._released
        self.outcome += ", computed twice" * (had_finished and self._runs() > 1)
        return sorted({promise for promise, kept in self._promises(result) if not kept})

    def _submit(self):
        gated, job_dir = self.mpi.build("tests/support/programs/gated.c"), self.disk.job_dir
        facts = {"shared": self.shared, "gated": gated, "size": SIZE, "slab": SLAB}
        program = PROGRAM.format(**facts, failing=self.failing).encode()
        for name, data in {**EARLIER, "state": b"10\n", "program": program}.items():
            (job_dir / name).write_bytes(data)
        (job_dir / "link").symlink_to("target")
        (job_dir / "program").chmod(0o755)  # openmpiscript does that on node 0 only
        if self.way != "file":
            words = self.way, "-N", NODES, "--mpi-prefix", self.mpi.prefix, "-i", "state"
            done = self.pool.cli("submit", *words, *self._options, "./program", cwd=job_dir)
            return self.pool.job(done.stdout.strip(), job_dir)
        lines = (
            {"executable": openmpiscript.script()} if self._theirs else {"options": self._options}
        )
        lines.update(self.policy, transfer_input_files=["program", "state"])
        return self.pool.submit(job_dir, "program", cpus=1, mpi=self.mpi, **lines)

    def _runs(self):
        return len(list(self.shared.glob("run.*")))

    def _was_removed(self):
        """A group's other members may be removed after its end, if they were still to restart."""
        aborted = self.job.events(events.ABORTED)
        if self.is_group and aborted and all(event.proc for event in aborted):
            waited = self.pool.cli("wait", self.job.id, check=False)
            return waited.returncode != self.job.wait(10).exit_code
        return bool(aborted)

    def _was_dropped(self):
        """HTCondor removes a restarted parallel job if node 0's old starter is slow to leave."""
        if self.is_group or self._theirs or not self._was_removed():
            return False
        return "before node 0 could start" in self.pool.cli("why", self.job.id, check=False).stdout

    def _queued(self):
        """A schedd that has crashed does not answer, and may still have the job."""
        words = "condor_q", "-all", self.job.cluster, "-af", "ProcId"
        asked = self.pool.on("ap", *words, check=False)
        return asked.returncode or asked.stdout

    def _is_over(self):
        """A hold can still catch a job whose end is in the log."""
        if "job-disk" in self.faults and len(holds := self.job.events(events.HELD)) > self._holds:
            # HTCondor holds a group whose stdout finds the disk full. Do what `why` advises.
            self._holds = len(holds)
            if "No space left" in holds[-1].text:
                self.pool.as_user("condor_release", self.job.cluster, check=False)
                self._released = True
        # HTCondor can suspend a starting member late, when the `condor_continue` is over.
        if "suspend" in self.faults and self._is_still_suspended():
            self.pool.as_user("condor_continue", self.job.cluster, check=False)
        return (self.job.ended and not self._queued()) or self.stranded()

    def _is_still_suspended(self):
        frozen, thawed = map(self.job.events, (events.SUSPENDED, events.UNSUSPENDED))
        if not self.is_group or len(frozen) <= len(thawed):
            return False
        return "`condor_continue " in self.pool.cli("why", self.job.id, check=False).stdout

    def stranded(self):
        """The words with which `why` names a fault of HTCondor's that the manual describes."""
        causes = ["overlooks"] * ("schedd" in self.faults and self.suite == TESTING)
        causes += ["shadow has missed"] * bool({"vacate", "hold"}.intersection(self.faults))
        # `why` is too costly to ask all the time.
        if not causes or self.is_group or self.job.ended or self.job.processes():
            return None
        why = self.pool.cli("why", self.job.id, check=False).stdout
        return next((cause for cause in causes if cause in why), None)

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
            wait_until(lambda: self.job.ended or (self.disk.job_dir / "field").exists(), 120)
        else:
            time.sleep(self._die.random() * 0.3)  # the moment, which is part of the case

    def _files(self):
        return {p: p.read_bytes() for p in self.disk.job_dir.rglob("*") if p.is_file()}

    def _nothing_is_lost(self):
        files = self._files()
        yield "an earlier result is lost", set(EARLIER.values()) <= set(files.values())
        if not self._recorded('"(finished|failed)"'):
            state = files[self.disk.job_dir / "state"]
            yield "an unfinished run changed its input", state == b"10\n"

    def _promises(self, result):
        def gone():
            return not self.pool.surviving_processes()

        try:
            yield "a process survived", wait_until(gone, 45)
        except WaitTimeout:
            yield "a process survived", False
        own_code = 7 if self.failing > 0 else 0
        yield "exit 0 though a rank failed", not own_code or result.exit_code != 0
        passing = PASSING + PASSING_FOR_A_GROUP * self.is_group
        is_passing = all(fault in passing for fault in self.faults)
        files = self._files()
        if result.exit_code == 0 or (result.exit_code == 7 and is_passing):
            for name, whole in expected().items():
                yield "output is missing or wrong", files.get(self.disk.job_dir / name) == whole
            done = sorted(re.findall(r"done (\d)", result.stdout))
            yield "stdout is missing", done == [str(rank) for rank in range(NODES)]
        yield from self._nothing_is_lost()
        runs = self._runs()
        yield "finished work ran again", runs <= 1 or not self.was_final
        # An MPI may refuse to start without its link, and then `why` must say so.
        did_not_start = re.search("MPI_Init|before all ranks had started", result.stderr)
        if is_passing and not ("cable" in self.faults and did_not_start):
            yield "a passing fault was not survived", (result.exit_code, runs) == (own_code, 1)
        if self._is_dropped:
            return
        if "remove" not in self.faults:
            yield "the job was removed", not self._was_removed()
        restarted = runs > 1 if self.is_group else result.starts > 1
        if not self._theirs and (result.exit_code != own_code or restarted):
            self.why = self.pool.cli("why", self.job.id, cwd=self.disk.job_dir, check=False).stdout
            causes = "|".join(FAULTS[fault][1] for fault in self.faults)
            yield "`why` does not name the cause", re.search(causes, self.why)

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


def _suspend(case):
    """It evicts a parallel job, but only freezes a group."""
    _command("condor_suspend")(case)
    if case.is_group:
        time.sleep(OUTAGE)
        _command("condor_continue")(case)


def _hold(case):
    _command("condor_hold")(case)
    job = case.job

    def is_held():
        """A shadow that the hold has made hang logs nothing."""
        return not job.processes() and (job.events(events.HELD) or case.stranded())

    wait_until(lambda: job.ended or is_held(), 120)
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
    "job-disk": (lambda case: _for_a_while(case, case.disk.full()), r"No space"),
    "node-disk": (
        lambda case: _for_a_while(case, case.scratches[case.host].full()),
        r"No space|was free",
    ),
    "freeze": (_freeze, r"lost"),
    "long-freeze": (lambda case: _freeze(case, LONG_OUTAGE), r"lost"),
    "evict": (_evict, r"evict|vacated|SIGTERM|signal 15"),
    "hold": (_hold, r"held|hold"),
    "vacate": (_command("condor_vacate_job"), r"vacate|evict"),
    "remove": (_command("condor_rm"), r"removed"),
    "suspend": (_suspend, r"suspend|vacate|evict"),
}
PASSING, PASSING_FOR_A_GROUP = ("cable", "job-disk", "freeze"), ("reset", "schedd", "suspend")
SECOND_FAULTS = (
    "starter",
    "shadow",
    "cable",
    "reset",
    "job-disk",
    "evict",
    "hold",
    "vacate",
    "remove",
)
