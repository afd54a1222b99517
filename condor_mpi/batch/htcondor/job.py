"""A node of an HTCondor job.

HTCondor gives each node two ClassAds as files: the *job ad*, and the *machine ad* of its slot.
"""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from condor_mpi.batch.htcondor import inputs as htcondor_inputs
from condor_mpi.batch.htcondor import job_attributes
from condor_mpi.batch.htcondor import output as htcondor_output
from condor_mpi.batch.htcondor import workdir as htcondor_workdir
from condor_mpi.batch.htcondor.sandbox import Sandbox
from condor_mpi.batch.htcondor.streams import JobStreams
from condor_mpi.batch.site import Ignored, Site
from condor_mpi.chirp.client import Chirp
from condor_mpi.chirp.wire import Connection, ShadowGone
from condor_mpi.lean import re, signal
from condor_mpi.model import ads
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files.lines import Line
from condor_mpi.model.files.manifest import Entry
from condor_mpi.model.files.paths import SPOOL_FOLDER, WORKDIR, SpoolPaths, own_spool
from condor_mpi.model.hints import TYPE_CHECKING
from condor_mpi.model.options import RunOptions
from condor_mpi.model.values import parse_signal
from condor_mpi.process import threads
from condor_mpi.transfer import whole_files

if TYPE_CHECKING:
    from condor_mpi.batch.htcondor.queries import SlotWatch
    from condor_mpi.model.commands.blocks import Block

_LARGEST_LOG = 8 << 20
_USUAL_PATH = "/usr/bin:/bin:/usr/local/bin:/usr/sbin:/sbin"  # a vanilla job is given none
# A restarted job's new shadow waits 20 s for the old nodes to go, and then removes the job.
_ONCE_ABANDONED = 12


def read_ad(path: str | None) -> ads.Ad:
    with suppress(OSError), open(path or "", "rb") as file:
        return ads.Ad(os.fsdecode(file.read()))
    return ads.Ad("")


class HTCondor(Site):
    more_scratch = "raise request_disk; if the job had asked for enough, tell the administrator"

    def __init__(self, environment: Mapping[str, str], job: ads.Ad) -> None:
        self._environment, self._job = environment, job
        machine = read_ad(environment.get("_CONDOR_MACHINE_AD"))
        self.node = int(environment.get("_CONDOR_PROCNO", 0))
        self.nodes = int(environment.get("_CONDOR_NPROCS", 1))
        self.host = machine.text("Machine") or os.uname().nodename
        self.slot = machine.text("Name") or self.host
        self.address = ads.ip_address(own := machine.text("MyAddress") or "")
        self._private_network, self.private_address = ads.private_network(own)
        # With several queue statements the job ad may be another node's; the machine ad is right.
        self.cpus = int(machine.number("Cpus") or 1)
        if (requested := job.number("RequestCpus")) is not None:
            self.requested_cpus = max(1, int(requested))
        self.whole_host = self.cpus >= (machine.number("TotalCpus") or float("inf"))
        self.memory_bytes = int(machine.number("Memory") or 0) << 20
        self.scratch = environment["_CONDOR_SCRATCH_DIR"]
        self.workdir = os.path.normpath(environment.get("_CONDOR_JOB_IWD", self.scratch))
        self.in_place = not f"{self.workdir}/".startswith(f"{os.path.normpath(self.scratch)}/")
        self.encrypted = job.flag("EncryptExecuteDirectory")
        # Each queue statement of a parallel job has a number, and node 0 may come from any.
        is_parallel, own_proc = "_CONDOR_PROCNO" in environment, int(job.number("ProcId") or 0)
        self.block, proc = own_proc * is_parallel, 0 if is_parallel or self.is_group else own_proc
        self.job = f"{int(job.number('ClusterId') or 0)}.{proc}"
        self.global_id = re.sub(r"#\d+\.\d+#", f"#{self.job}#", job.text("GlobalJobId") or self.job)
        self.rules = htcondor_output.rules(job, self.in_place)
        self.companion = job_attributes.text_of(job, job_attributes.COMPANION)
        self.task = job_attributes.text_of(job, job_attributes.TASK)
        self.resume_from = job_attributes.text_of(job, job_attributes.RESUME_FROM)
        self.has_read_directives = job.flag(job_attributes.DIRECTIVES)
        self._script = None
        if htcondor_inputs.runs_a_script(job, self.workdir):
            from condor_mpi.batch.htcondor.script import ScriptCall

            self._script = ScriptCall(self.scratch, self.workdir)
            self.call, self.script_goes_on = self._script.number, not self._script.is_last
        inputs = [] if self.in_place else htcondor_inputs.sources(job)
        origin = job.text("OrigIwd") or ""
        self.transferred = [*inputs, *(os.path.join(origin, path) for path in inputs)]
        names = None if self.in_place or self._script else htcondor_inputs.top_names(inputs)
        self.input_names = () if self._script else names
        if job.flag("TransferExecutable", default=True) and not (self._script or self.rules.listed):
            self.unhashed = [htcondor_inputs.executable_name(job)]
        self._sandbox = Sandbox(self.workdir, job, environment, names)
        self._freed: list[str] = []
        self._top, self._given_scratch = self.workdir, self.scratch
        if not (self.in_place or self._script):
            self.workdir = self.scratch = f"{self._top}/{WORKDIR}"
        given = job.text("Environment") or job.text("Env") or ""
        self.chosen_variables = set(re.findall(r"(?:^|[\s;'])(\w+)=", given))
        self.stop_signals = {*Site.stop_signals, *self._kill_signals()}
        # A vanilla job gets chirp only by asking for it.
        self.has_chirp = is_parallel or job.flag("WantIOProxy")
        self._streams = JobStreams(job, self.job, self._top)
        self._log_size = 0

    def _kill_signals(self) -> list[int]:
        numbers = []
        for name in filter(None, map(self._job.text, ("KillSig", "RemoveKillSig", "HoldKillSig"))):
            with suppress(ValueError):
                numbers.append(parse_signal(name))
        return [number for number in numbers if number not in (signal.SIGKILL, signal.SIGSTOP)]

    def arrange(self, options: RunOptions) -> Mapping[str, str]:
        if (umask := self._job.number(job_attributes.UMASK)) is not None:
            self.umask = int(umask) & 0o077
            os.umask(self.umask)
            for file in () if self.in_place else htcondor_output.STREAMS.values():
                with suppress(OSError):  # HTCondor's transfer keeps the mode
                    os.chmod(f"{self._top}/{file}", 0o644 & ~self.umask)
        added = {} if "PATH" in self._environment else {"PATH": _USUAL_PATH}
        if self.task:
            added.update(CONDOR_MPI_TASK=self.task, SLURM_ARRAY_TASK_ID=self.task)
        if self.in_place:
            return added
        sandbox, variables = self._sandbox, {}
        try:
            if self._script:
                htcondor_output.remove_placeholders(self.workdir, self.rules)
                others = Ignored(sandbox.mounted, sandbox.is_htcondors)
                self.made_by_script = list(self._script.undelivered(others))
            asked_back = (*options.output_files, *(self.rules.listed or ()))
            self._freed = sandbox.free_mounted_names(asked_back)
            htcondor_inputs.put_in_place(self._job, self._top)
            if not self._script:
                htcondor_workdir.move_down(self._top, sandbox)
                if htcondor_output.lists_everything(self.rules):
                    htcondor_workdir.hide(self._top)
                htcondor_output.stand_in_for_listed(self._top, self.rules)
                os.chdir(self.workdir)
                variables = htcondor_workdir.variables(self._top, self._environment)
            self.ignored = Ignored([*sandbox.mounted, *sandbox.brought], sandbox.is_htcondors)
            if self.node == 0 and self.call <= 1:
                self.warnings = [*sandbox.warnings, *htcondor_inputs.records_warnings(self.workdir)]
            return {**added, **variables, **sandbox.cache_variables()}
        except OSError as error:
            raise CondorMpiError(f"the sandbox cannot be made ready: {error}.") from error

    def connect(self) -> None:
        try:
            if not self.exchange:
                config = self._environment["_CONDOR_CHIRP_CONFIG"]
                self.exchange = Connection.from_config(config).exchange
                self.job_dir = self._chirp = Chirp(self.exchange, self._job.text("OrigIwd") or "")
            self._chirp.stat("/")
            self.spool = SpoolPaths(self._spool_folder())
            self.token = str(int(self._attributes("JobCurrentStartDate").number("value") or 0))
            if "tmp" in self._freed and whole_files.is_open_folder(self._chirp, "tmp"):
                os.makedirs(f"{self.workdir}/tmp", exist_ok=True)
            if self._script:
                self.made_by_script = self._script.without_inputs(
                    self.made_by_script, self.job_dir, htcondor_inputs.sources(self._job)
                )
            if self.node and not (self.is_group or self.in_place):
                self._withhold_shared_streams()
        except ShadowGone:
            raise
        except (KeyError, ValueError, OSError) as error:
            self.exchange = None
            detail = whole_files.describe(error) if isinstance(error, ConnectionError) else ""
            raise CondorMpiError(
                f"HTCondor's chirp service {f'failed: {detail}' if detail else 'is switched off'}"
                ", and the nodes need it to meet.",
                next_step="remove `want_io_proxy = false` from the submit file, or ask the "
                "administrator to leave ENABLE_CHIRP, ENABLE_CHIRP_IO and ENABLE_CHIRP_UPDATES "
                "on for this host.",
            ) from error
        if "_CONDOR_REMOTE_SPOOL_DIR" not in self._environment:
            self._claim_spool()

    def _withhold_shared_streams(self) -> None:
        """This node's `output` or `error` may be node 0's file, which it must not overwrite."""
        for name, file in htcondor_output.STREAMS.items():
            if self._attributes(name).text("value") == self._job.text(f"Original{name}"):
                htcondor_output.withhold_stream(self._top, self.workdir, file)

    def _claim_spool(self) -> None:
        from condor_mpi.batch.htcondor import private_spool

        private_spool.claim(self._chirp, self.spool.folder, has_secrets=False)

    def _spool_folder(self) -> str:
        if spool := self._environment.get("_CONDOR_REMOTE_SPOOL_DIR"):
            return f"{spool}/{SPOOL_FOLDER}"
        origin, queued = self._attributes("Iwd").text("value"), self._job.number("QDate")
        return own_spool(origin or "", self.job, int(queued or 0))

    def _attributes(self, name: str) -> ads.Ad:
        return ads.Ad(f"value = {self._chirp.attribute(name)}")

    def check(self, keep_dir: str | None) -> None:
        htcondor_output.refuse_unsupported(self._job, self.rules)
        if self._script:
            self._script.refuse_other_directory()
        if keep_dir:
            htcondor_output.refuse_vanishing(keep_dir, {self._given_scratch, self.scratch})

    def completions(self) -> int:
        """How often the job has ended, if it is back by `on_exit_remove` or `on_exit_hold`.

        HTCondor's own count rises when node 0 exits, even if HTCondor then breaks down before the
        job has ended. So the count is used only if one of those two has brought the job back.
        """

        def is_set(name: str) -> bool:
            return self._chirp.attribute(name).lower() not in ("undefined", "false")

        if self._job.number(job_attributes.GAVE_BACK):
            from condor_mpi.batch.htcondor import old_slots

            self._set_attributes(old_slots.AFTERWARDS)
        count = int(self._attributes("NumJobCompletions").number("value") or 0)
        if count and (
            is_set("RequeueReason") or (is_set("OnExitHold") and is_set("LastHoldReason"))
        ):
            return count
        return 0

    def history(self, lines: Sequence[Line]) -> list[Line]:
        earlier = super().history(lines)
        return self._script.history(earlier) if self._script else earlier

    def return_to_hosts(self, result: Line, nodes: Sequence[int]) -> bool:
        from condor_mpi.batch.htcondor import old_slots

        # Chirp reaches the ad of only one queue statement, so the others could take its slots.
        has_blocks = self.nodes > 1 and (self._job.number("TotalSubmitProcs") or 1) > 1
        if has_blocks or self._script or result["completions"] or not result.get("slots"):
            return False
        # It waits only once, unless a hold has used up that wait.
        job, holds = self._job, int(self._job.number("NumHolds") or 0)
        if job.number(job_attributes.GAVE_BACK) and job.number(old_slots.HOLDS) == holds:
            return False
        needed = [slot for node, slot in result["slots"].items() if int(node) in nodes]
        slots = old_slots.wanted(needed, self.slots() or [self.slot])
        try:
            wait = old_slots.attributes(slots, self._chirp.attribute, self.token, time.time())
            self._set_attributes({old_slots.HOLDS: str(holds), **wait})
        except ConnectionError:
            raise
        except OSError:  # an expression is too long, or the site protects it
            return False
        return True

    def _set_attributes(self, expressions: Mapping[str, str]) -> None:
        for name, expression in expressions.items():
            self._chirp.set_attribute(name, expression)

    def slots(self) -> Sequence[str]:
        return ads.split_list(self._job.text("AllRemoteHosts") or "")

    def blocks(self) -> tuple[Sequence[Block], Sequence[str]]:
        job = self._job
        may_have_several = (job.number("TotalSubmitProcs") or 1) > 1 or job.text("DAGNodeName")
        if not (may_have_several and "_CONDOR_PROCNO" in self._environment):
            return (), ()
        from condor_mpi.batch.htcondor.blocks import find_blocks

        return find_blocks(job, self.global_id, self._environment, self.job_dir)

    def all_share_private_network(self) -> bool:
        from condor_mpi.batch.htcondor.queries import addresses_of

        found = [ads.private_network(one) for one in addresses_of(self._environment, self.slots())]
        return len({name for name, _ in found}) == 1 and all(map(all, found))

    def is_sending_input(self) -> bool:
        """True until NumJobStarts rises, which happens only once every node is executing."""
        starts = self._attributes("NumJobStarts").number("value")
        return starts is not None and starts == self._job.number("NumJobStarts")

    @cached_property
    def _slot_watch(self) -> SlotWatch:
        from condor_mpi.batch.htcondor.queries import SlotWatch

        return SlotWatch(self._environment, self.job, self.slot)

    def evicted_nodes(self, among: Collection[int]) -> Collection[int]:
        return self._slot_watch.gone(self.slots(), among)

    def ended_nodes(self) -> Mapping[int, str]:
        """Read the nodes' ends from the event log. One without chirp or Python cannot tell us."""
        log = self._job.text("UserLog") or self._job.text("DAGManNodesLog")
        found = whole_files.stat_or_none(self.job_dir, log) if log else None
        if not log or not found or found.size == self._log_size or found.size > _LARGEST_LOG:
            return {}
        self._log_size = found.size
        job = rf"\(0*{self.job.partition('.')[0]}\."
        text = os.fsdecode(whole_files.read_file(self.job_dir, log))
        this_attempt = re.split(rf"(?m)^0(?:04|05|07|12) {job}", text)[-1]
        ends = re.findall(rf"(?m)^015 {job}.* Node (\d+) .*\n\s*\(\d\) (.*)", this_attempt)
        return {int(node): how for node, how in ends}

    def back_in_touch_for(self) -> float:
        return time.monotonic() - last if (last := self._chirp.last_cut_off) else 0

    def setting(self, name: str) -> str:
        from condor_mpi.batch.htcondor.queries import run_tool

        said = run_tool(self._environment, "condor_config_val", name, timeout=5)
        return "" if "\n" in said or said.startswith("Not defined") else said

    def killing_timeout(self) -> float:
        value = self.setting("KILLING_TIMEOUT")
        return float(value) if value.isdecimal() else 30

    def await_abandonment(self) -> float:
        with suppress(ConnectionError):
            while True:
                self._chirp.stat("/")
                threads.sleep(0.5)
        return _ONCE_ABANDONED

    def is_eviction(self, sender: int) -> bool:
        return sender == os.getppid()

    def announce(self, text: str) -> None:
        if self.exchange:
            self._chirp.log(text)

    def publish(self, attributes: Mapping[str, bool | float | str]) -> None:
        for name, value in attributes.items():
            text = ads.quote(value[:1000]) if isinstance(value, str) else str(value).lower()
            self._chirp.set_attribute(name, text)

    def deliver_streams(self, recorded_stdout: str) -> bool:
        if self.in_place or self.script_goes_on:
            return False
        same_text = "" if self._script else recorded_stdout  # a script prints lines of its own
        return self._streams.deliver(self.job_dir, same_text, self.umask)

    def unlink_stdout(self) -> None:
        if not self.in_place:
            self._streams.unlink_stdout(self.job_dir)

    def check_streams(self) -> None:
        self.unlink_stdout()
        if self._script and self.script_goes_on and self.nodes > 1:
            self._script.note_sizes(self)
        if not self.in_place:
            self._streams.check_room(self.job_dir)

    def seal(self, streams: bool) -> None:
        if self.in_place:
            return
        hidden = list(htcondor_output.STREAMS.values() if streams else self._streams.delivered())
        if not (self._script and self.script_goes_on):
            htcondor_workdir.unlock(self._top)
            htcondor_output.seal(self._top, self.rules, hidden, self._sandbox)
            return
        entries: list[Entry] = []

        def unwritten(path: str) -> bool:
            """Whether a listed file needs a placeholder.

            It needs none on node 0 if no node wrote it, as the script may still do so. That does
            not hold if the job is giving up.
            """
            below = f"{os.path.normpath(path)}/"
            return (
                bool(self.node) or streams or any(f"{e.source}/".startswith(below) for e in entries)
            )

        try:
            entries, is_earlier = self._script.manifest(self) if self.exchange else ([], False)
            if is_earlier:
                self._script.restore(self, entries)
            if entries:
                sizes = self._script.noted_sizes(self)
                self._script.catch_up(self.job_dir, entries, self.rules.listed, sizes)
                self._script.note_delivered()
        except OSError as error:
            raise CondorMpiError(
                "the sandbox could not be brought up to date with the job's directory: "
                f"{whole_files.describe(error)}. When the script ends, HTCondor may put this "
                "node's copy of a file in the place of what was delivered."
            ) from error
        finally:
            htcondor_output.seal_for_script(self.workdir, self.rules, hidden, unwritten)
