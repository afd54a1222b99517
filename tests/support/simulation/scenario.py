"""What a seed draws before the job starts. A directed test writes its own."""

import random
import signal
from dataclasses import dataclass
from typing import NamedTuple, Optional

from condor_mpi.model.launch.installation import MPICH
from condor_mpi.model.options import RunOptions
from support.simulation.agenda import FOREVER

OPTIONS = RunOptions(rendezvous_timeout=20, node_timeout=30, transfer_timeout=60, max_uploads=2)
AGAIN = 85  # the --checkpoint-exit-code
FAULTS = (
    *("remove", "evict", "kill", "cable", "reset", "daemon", "outage", "absent"),
    *("crash", "flicker", "freeze", "hang", "disk"),
)
_LASTS = {
    "cable": (5, 15, 100),
    "outage": (8, 40, FOREVER),
    "flicker": (8, 40),
    "freeze": (8, 70, FOREVER),
    "hang": (*[2, 8, 70] * 5, FOREVER),
    "suspend": (0.05, 2, 10, 100),
}


class Event(NamedTuple):
    """A method of `Faults` or `Owner`, called `delay` after the attempt has entered `phase`."""

    kind: str
    phase: str = "meeting"
    delay: float = 0
    node: int = 0
    seconds: Optional[float] = None  # how long it lasts, or the grace of a `stop`


@dataclass
class Scenario:
    """The defaults are a sound job. `faults` and `commands` have a list for each attempt."""

    seed: int = 0
    nodes: int = 2
    cpus: int = 2
    options: RunOptions = OPTIONS
    family: str = MPICH
    in_place: tuple = ()
    killing_timeout: float = 30
    faults: tuple = ()
    commands: tuple = ()
    attempts: int = 1  # at most
    lifetime: Optional[float] = None  # of every rank, if it is not to be drawn
    failures: float = 0  # the share of ranks that fail
    obedient: bool = False  # every rank saves and exits at once when it is told to stop
    checkpoint_exits: float = 0  # how often the program exits with AGAIN
    barren: bool = False  # it writes no checkpoint files
    script: tuple = ()  # methods of `Driver`
    damage: float = 0  # the chance that a stored set or a kept copy is damaged between attempts
    shared_keep_dir: bool = False
    earlier_result: bool = False  # an earlier job has left a file that rank 0 writes too
    is_group: bool = False
    latest_end: float = 900  # of an attempt


def draw(seed):
    die = random.Random(seed)
    scenario = Scenario(seed, die.randint(1, 4), killing_timeout=die.choice([30, 30, 30, 10]))
    scenario.failures = die.choice([1 / 7, 1 / 7, 0.02, 0])
    if die.random() < 0.25:
        share = die.choice([0.5, 1])
        scenario.in_place = tuple(n for n in range(scenario.nodes) if die.random() < share)
    for chance, feature in ((0.4, _checkpoints), (0.4, _restarts), (0.2, _script), (0.25, _limits)):
        if die.random() < chance:
            feature(scenario, die)
    doomed = scenario.attempts > 1 and die.random() < 0.15
    scenario.faults = [_faults(scenario, die, n, doomed) for n in range(scenario.attempts)]
    scenario.commands = [_commands(scenario, die) for _ in range(scenario.attempts)]
    if scenario.attempts > 1 and die.random() < 0.3:
        _leave_something_behind(scenario, die)
    scenario.earlier_result = not scenario.in_place and die.random() < 0.3
    return scenario


def _leave_something_behind(scenario, die):
    """End the first attempt when the next has most to find: several sets, or kept copies."""
    if scenario.options.checkpoint_every and not scenario.script:
        scenario.lifetime, scenario.failures = 9, 0
        scenario.faults[0] = [Event("remove", "running", 7 + 2 * die.random())]
    elif scenario.options.keep_dir:
        scenario.faults[0] = [Event("crash", "delivering", 0.3 + 0.5 * die.random())]
        if die.random() < 0.5:  # and the access point has not been told of the result
            outage = Event(die.choice(["outage", "freeze"]), "delivering", 0, 0, 60)
            scenario.faults[0] = [outage, Event("remove", "delivering", 2 * die.random())]


def _set(scenario, **options):
    scenario.options = scenario.options._replace(**options)


def _checkpoints(scenario, die):
    _set(scenario, checkpoint=("state.*",), checkpoint_every=die.choice([None, 1, 3]))
    scenario.attempts, scenario.damage = die.choice([1, 2, 3]), die.choice([0, 0.5])
    if die.random() < 0.35:
        _set(scenario, checkpoint_exit_code=AGAIN, max_restarts=die.choice([1, 5]))
        scenario.barren = die.random() < 0.15
        scenario.checkpoint_exits = FOREVER if scenario.barren else die.choice([1, 2])


def _restarts(scenario, die):
    _set(scenario, max_restarts=die.choice([0, 1, 5, 5]), keep_dir=die.choice([None, "/keep"]))
    scenario.attempts, scenario.damage = die.choice([2, 3, 4]), die.choice([0, 0.5])
    scenario.shared_keep_dir = die.random() < 0.5


def _script(scenario, die):
    _set(scenario, script=True)
    steps = ("mpirun", "two_at_once", "cancelled", "in_background", "broadcast", "gather")
    scenario.script = tuple(die.choices(steps, k=die.randint(1, 4)))


def _limits(scenario, die):
    if die.random() < 0.6:
        limit = die.choice([1, 4, 12])
        warn = ((signal.SIGUSR1, limit / 4), (signal.SIGUSR2, die.choice([limit / 4, limit / 2])))
        _set(scenario, time_limit=limit, warn=warn[: die.randint(0, 2)])
    if not scenario.options.time_limit or die.random() < 0.3:
        _set(scenario, silence_limit=die.choice([2, 5]))


def _event(scenario, die, kind, phase):
    delay = die.choice([0.05, 0.5, 2, 6]) * die.random()
    seconds = die.choice(_LASTS.get(kind, [None]))
    return Event(kind, phase, delay, die.randrange(scenario.nodes), seconds)


def _faults(scenario, die, attempt, doomed):
    phases = ("meeting", "meeting", "preparing", "running", "stopping", "delivering")
    kinds = die.choices(FAULTS, k=die.choice([0, 0, 1, 2] if attempt else [0, 1, 1, 2, 3]))
    faults = [_event(scenario, die, kind, die.choice(phases)) for kind in kinds]
    if doomed:
        faults.append(_event(scenario, die, "crash", "preparing"))
    elif attempt + 1 < scenario.attempts and die.random() < 0.6:
        kind, phase = die.choice(["crash", "remove"]), die.choice(["running", "delivering"])
        faults.append(_event(scenario, die, kind, phase))
    return faults


def _commands(scenario, die):
    limited = scenario.options.time_limit or scenario.options.silence_limit
    commands = []
    if die.random() < (0.5 if limited else 0.1):
        commands += [_event(scenario, die, "suspend", "running") for _ in range(die.randint(1, 2))]
    if die.random() < 0.12:
        stop = _event(scenario, die, "stop", die.choice(["preparing", "running", "running"]))
        commands.append(stop._replace(seconds=die.choice([None, None, 2, 40])))
    return commands
