"""One process of the program: what it writes, how long it lives, and how it takes a signal."""

import signal

from condor_mpi.model.outcome import RankEnd
from condor_mpi.protocol import messages
from support.simulation.access_point import File
from support.simulation.agenda import FOREVER
from support.simulation.directory import HALF, STATE
from support.simulation.scenario import AGAIN

_TO_WRITE = 0.2


class Rank:
    """The job's own launches are `main`. The others are a script's."""

    def __init__(self, world, node, launch, number, main):
        self._world, self.node, self.launch, self.number, self.main = (
            world,
            node,
            launch,
            number,
            main,
        )
        self.running, self.killed, self.writing, self.torn = True, False, False, False
        self.saves = False  # it has a checkpoint file
        self.answer = None  # the text that it saved when it was told to stop
        self.status = self.signalled_at = self.ended_at = None
        self.on_signal = world.die.choice([0, 0, 1, 10, FOREVER])
        self._overdue = []

    def start(self, saves, again):
        """With `again`, it ends with the --checkpoint-exit-code."""
        world, die = self._world, self._world.die
        self.saves = saves
        self.write(f"f{self.number}" if self.main else f"g{self.launch}.{self.number}")
        if saves:
            self.later(2 * die.random(), self.begin_save)
        if world.options.silence_limit:
            self.be_heard(die.choice([0, 3, 30]), die.choice([self._print, self._log]))
        status = AGAIN if again else 0
        if die.random() < world.scenario.failures:
            status = die.choice([7, -signal.SIGSEGV])
        self.live(status)

    def live(self, status):
        die = self._world.die
        lifetime = die.choice([0.1, 1, 3]) * die.random()
        if die.random() < 0.3:  # it waits for another rank, which may never answer
            lifetime += die.choice([5, 25 if self.main else 2])
        self.later(self._world.scenario.lifetime or lifetime, self.end, status)

    @property
    def suspended(self):
        return self.node.processes.paused and self.signalled_at is None

    def later(self, seconds, action, *arguments):
        self.node.after(seconds, self._act, action, arguments)

    def _act(self, action, arguments):
        if self.running and self.suspended:
            self._overdue.append((action, arguments))
        elif self.running:
            action(*arguments)

    def go_on(self):
        overdue, self._overdue = self._overdue, []
        for action, arguments in overdue:
            self.later(self._world.delay(), action, *arguments)

    def write(self, name, start=""):
        serial = next(self._world.job.serial)
        file = File(f"{start}text {serial}", serial)
        self.node.files.write(name, file)
        return file.text

    def be_heard(self, times, how):
        if times:
            how()
            pause = self._world.die.choice([1, 1, 4]) * self._world.die.random()
            self.later(pause, self.be_heard, times - 1, how)

    def _print(self):
        self.node.processes.last_print = self._world.time
        self._world.limit_rules.activity()
        self.node.send(messages.Output(self.launch, self.number, messages.STDOUT, b"a line\n"))

    def _log(self):
        self.write(f"log.{self.launch}.{self.number}")

    def begin_save(self):
        self.writing = True
        self.write(f"{STATE}{self.number}", HALF)
        self.later(_TO_WRITE, self._finish_save)
        self.later(3 + 6 * self._world.die.random(), self.begin_save)

    def _finish_save(self):
        self.writing = False
        return self.write(f"{STATE}{self.number}")

    def told_to_stop(self):
        self.signalled_at = self._world.time
        self.go_on()
        status = self._world.die.choice([0, -signal.SIGTERM])
        if self._world.scenario.obedient:
            self.on_signal, status = 0.1, 0
        self.later(self.on_signal, self._obey, status)

    def _obey(self, status):
        if self.saves and not status and self.on_signal:
            self.answer = self._finish_save()
        self.end(status)

    def end(self, status):
        if not self.running:
            return
        if status >= 0 and self.saves and (self.writing or status == AGAIN):
            self._finish_save()
        self.running, self.status, self.ended_at = False, status, self._world.time
        self.torn = self.writing or status == -signal.SIGSEGV
        end = RankEnd(self.number, status, False, self.number != messages.DRIVER, status >= 0)
        self.node.send(messages.RankEnded(self.launch, end))
