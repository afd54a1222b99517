"""Run the program, and then see that no process of it is left.

In a *checkpoint exit*, the program exits with --checkpoint-exit-code. Its checkpoint is then saved,
and the program is started again.
"""

from __future__ import annotations

import signal

from condor_mpi.model.errors import OUR_FAILURE
from condor_mpi.model.launch.installation import Installation
from condor_mpi.model.launch.layout import Layout
from condor_mpi.model.outcome import FAILED, FINISHED, LIMIT, LOST, Outcome
from condor_mpi.model.values import format_duration, plural, signal_name, some
from condor_mpi.protocol import requests
from condor_mpi.protocol.head import limits, stacks
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.head.copies import Copies
from condor_mpi.protocol.head.files.checkpoints import Checkpoints
from condor_mpi.protocol.head.files.delivery import Delivery
from condor_mpi.protocol.head.launch import Launch, Plan
from condor_mpi.protocol.head.programs import Programs
from condor_mpi.protocol.head.usage import JobUsage
from condor_mpi.protocol.messages import DRIVER, rank_name
from condor_mpi.protocol.tasks import Deadline, Task

# Larger jobs get no variables that list all nodes. Sending every node such a list costs the square
# of their number, and Linux limits a variable to 128 KiB.
_MOST_LISTED = 1024


class Running:
    def __init__(self, attempt: Attempt, job_usage: JobUsage, checkpoints: Checkpoints) -> None:
        self._attempt, self._job_usage, self._checkpoints = attempt, job_usage, checkpoints
        self.launches: dict[int, Launch] = {}
        self._last_launch = 0
        self.main: Launch | None = None  # the launch of the job's own command, while it runs
        self.copies = Copies(attempt)
        self.programs = Programs(Layout((), 1), ())
        self.mpi: Installation | None = None
        self.remarks: list[str] = []  # messages about how the ranks were stopped

    def add_launch(self, plan: Plan) -> Launch:
        self._last_launch += 1
        launch = self.launches[self._last_launch] = Launch(self._attempt, self._last_launch, plan)
        return launch

    def _plan(self) -> Plan:
        attempt, options = self._attempt, self._attempt.options
        layout, programs, _, room, order = self.programs
        if options.script:
            variables = {}
            if (script := attempt.facts.script) and script.is_for_slurm():
                from condor_mpi.protocol.head.script.driver import slurm_variables

                variables = slurm_variables(attempt, script, layout)
            program = programs[0]._replace(ranks=1, environment=variables)
            return Plan(Layout([1], 0), [program], None, first_rank=DRIVER)
        if options.per_node:
            program = programs[0]._replace(environment=_node_variables(attempt))
            return Plan(Layout(layout.counts, options.threads_per_rank or 0), [program], None)
        return Plan(layout, programs, self.mpi, room=room, order=order)

    def _checked(self, outcome: Outcome) -> Outcome:
        """Turn a success into a failure if a script that we took for a driver launched nothing.

        Such a script ran only once, and so has done the work of only one rank.
        """
        facts, layout = self._attempt.facts, self.programs.layout
        unused = self._last_launch == 1 and layout.size > 1
        if outcome.kind == FINISHED and facts.script and facts.is_script_guessed and unused:
            from condor_mpi.protocol.head.script.driver import never_launched

            message, step = never_launched(facts.script, layout)
            return Outcome(FAILED, OUR_FAILURE, message, next_step=step)
        return outcome

    def run(self) -> Task[Delivery]:
        attempt, options = self._attempt, self._attempt.options
        attempt.enter("running")
        attempt.stopwatch.run(True)
        attempt.tasks.start(self._job_usage.record_regularly())
        attempt.tasks.start(self.copies.pass_on())
        if options.time_limit:
            attempt.tasks.start(limits.limit_time(attempt, options.time_limit))
        if options.silence_limit:
            attempt.tasks.start(limits.limit_silence(attempt, options.silence_limit))
        if options.checkpoint_every:
            attempt.tasks.start(self._checkpoints.save_regularly(options.checkpoint_every))

        barren = 0  # checkpoint exits in a row that left no new checkpoint
        while True:
            launch = self.main = self.add_launch(self._plan())
            outcome = yield from launch.run()
            self.main = None
            if not outcome or not self._wants_restart(outcome):
                break
            barren = 0 if (yield from self._checkpoint_exit(launch, outcome)) else barren + 1
            if barren > options.max_restarts:
                message = (
                    f"the program exited with {outcome.exit_code} (--checkpoint-exit-code) "
                    f"{plural(barren, 'time')} in a row without leaving a new checkpoint."
                )
                step = "check that --checkpoint names the files that it writes."
                attempt.conclude(Outcome(FAILED, OUR_FAILURE, message, next_step=step))
            if attempt.outcome:
                break
        if outcome and not self._wants_restart(outcome):
            attempt.conclude(self._checked(outcome))
            yield from launch.linger(outcome)
        return (yield from self._wind_down())

    def _wants_restart(self, outcome: Outcome) -> bool:
        wanted = self._attempt.options.checkpoint_exit_code
        return outcome.kind == FAILED and outcome.exit_code == wanted

    def _await_others(self, launch: Launch, outcome: Outcome) -> Task[None]:
        """Wait for the other ranks to save and exit. After a suspension, the wait starts again."""
        attempt, watch = self._attempt, self._attempt.stopwatch
        while launch.running:
            suspended = attempt.tasks.clock.now() - watch.read()
            yield from launch.linger(outcome)
            if attempt.tasks.clock.now() - watch.read() < suspended + 0.1:
                return
            if not (yield from attempt.while_undecided(lambda: watch.running)):
                return

    def _checkpoint_exit(self, launch: Launch, outcome: Outcome) -> Task[bool]:
        """End the launch and save its checkpoint. Returns whether a new one was saved."""
        attempt = self._attempt
        self._checkpoints.paused = True
        yield from self._await_others(launch, outcome)
        crashed = [end for end in launch.failures if end.exit_code != outcome.exit_code]
        deadline = attempt.after(attempt.options.delivery_time(0) + attempt.grace)
        torn = yield from self.clear(requests.EVERY_LAUNCH, True, deadline)
        torn = f"rank {crashed[0].rank} {crashed[0].how()}" if crashed else torn
        saved = yield from self._checkpoints.save_after_stop(torn, attempt.for_delivery(0))
        attempt.port.record("checkpoint-exit", saved=saved)
        if self._checkpoints.spoiled:  # only a new attempt has directories without those files
            message = (
                f"the program exited with {outcome.exit_code} (--checkpoint-exit-code), but cannot "
                "be started again on files that may be unfinished."
            )
            step = (
                "have every rank close its files, call MPI_Finalize, and exit with that code "
                "or 0 within --grace of the first."
            )
            attempt.conclude(Outcome(LOST, OUR_FAILURE, message, next_step=step))
        attempt.last_output = attempt.stopwatch.read()
        self._checkpoints.paused = False
        return saved

    def _wind_down(self) -> Task[Delivery]:
        """Stop all that still runs, record the usage, and save a last checkpoint if one is due."""
        attempt = self._attempt
        assert attempt.outcome
        stopped = attempt.outcome.kind not in (FINISHED, FAILED)
        saving = bool(attempt.options.checkpoint) and stopped and not self._checkpoints.spoiled
        torn = ""
        if attempt.outcome.kind == LIMIT:
            yield from stacks.add_stacks(attempt)
        # Halt even if all ranks have ended, to learn whether they did so in the middle of a save.
        if saving or any(other.running for other in self.launches.values()):
            attempt.enter("stopping")
            deadline = attempt.after(attempt.grace + attempt.options.node_timeout)
            torn = yield from self._halt(requests.EVERY_LAUNCH, deadline)
        attempt.stopwatch.run(False)
        delivery = Delivery(attempt, attempt.stopwatch.read())
        delivery.be_patient()
        attempt.enter("delivering")
        attempt.port.hurry_record()  # which keeps the companion from avoiding these hosts
        yield from self.clear(requests.EVERY_LAUNCH, False, delivery.deadline)
        self.remarks += self.copies.settle()
        delivery.begin_listing()  # until then, a node that is killed takes its files with it
        measuring = attempt.nodes.ask_all(requests.Measure(), delivery.deadline)
        self._job_usage.latest.update((yield from attempt.drop_late_nodes(measuring)))
        attempt.port.record("usage", **self._job_usage.statement())
        if saving and not attempt.nodes.lost:
            yield from self._checkpoints.save_after_stop(torn, delivery.deadline)
        return delivery

    def clear(self, number: int, halt: bool, deadline: Deadline) -> Task[str]:
        """End a launch on all nodes. Returns why its checkpoint files cannot be trusted, if so.

        No daemon goes before all ranks have: a rank that is saving may still need them all.
        """
        attempt = self._attempt
        torn = (yield from self._halt(number, deadline)) if halt else ""
        self.launches = {
            n: s for n, s in self.launches.items() if number not in (n, requests.EVERY_LAUNCH)
        }
        round_ = attempt.nodes.ask_all(requests.CleanUp(number, attempt.grace), deadline)
        for node, survivors in sorted((yield from attempt.drop_late_nodes(round_)).items()):
            if survivors:
                self.remarks.append(
                    f"warning: on {attempt.nodes.name(node)}, "
                    f"not even SIGKILL ended {some(survivors)}."
                )
        return torn

    def _halt(self, launch: int, deadline: Deadline) -> Task[str]:
        attempt = self._attempt
        number = next((signalled.number for signalled in attempt.signals.values()), signal.SIGTERM)
        began = attempt.tasks.clock.now()
        halt = requests.Halt(launch, int(number), attempt.grace)
        answers = yield from attempt.drop_late_nodes(attempt.nodes.ask_all(halt, deadline))
        killed = [
            f"{rank_name(rank)} on node {node}"
            for node, answer in sorted(answers.items())
            for rank in sorted(answer.killed)
        ]
        if killed:
            waited = format_duration(min(attempt.grace, attempt.tasks.clock.now() - began))
            self.remarks.append(
                f"{some(killed)} still ran {waited} after {signal_name(number)} (--grace), "
                f"and {'was' if len(killed) == 1 else 'were'} killed."
            )
        torn = [answer.torn for answer in answers.values() if answer.torn]
        if killed and any(answer.saved for answer in answers.values()):
            torn.append(f"{killed[0]} was killed before it had saved, as others had")
        return next(iter(torn), "")


def _node_variables(attempt: Attempt) -> dict[str, str]:
    """The variables with which the copies of a --per-node program find each other."""
    members = [attempt.nodes.members[node] for node in range(attempt.facts.nodes)]
    variables = {
        "NNODES": str(len(members)),
        "MASTER_ADDR": members[0].address,
        "MASTER_PORT": str(attempt.port.spare_port()),
    }
    if len(members) <= _MOST_LISTED:
        variables["CONDOR_MPI_NODELIST"] = ",".join(member.address for member in members)
        variables["CONDOR_MPI_HOSTLIST"] = ",".join(member.host for member in members)
    return variables
