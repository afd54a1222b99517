"""What the benchmarks of speed share: a pool of one-CPU slots, a hello world, and medians."""

import json
import re
import shutil
import subprocess
import time
from math import exp, log
from pathlib import Path
from statistics import mean, median, stdev

from support import Pool
from support.software import openmpiscript
from support.software.cache import CLONE

MPI = openmpiscript.MPI
# Ranks that outnumber the cores must not spin, under any launcher.
PATIENT = "OMPI_MCA_mpi_yield_when_idle=1"
# Slots that report every 2 s, as the tests want them to, would take a share of the cores.
_QUIET = "UPDATE_INTERVAL = 60\nNEGOTIATOR_INTERVAL = 10\nUNUSED_CLAIM_TIMEOUT = 600"


def slots(nodes, cpus=1, python=None, config="", hosts=4, kind=Pool):
    """A pool for so many nodes, on at most so many hosts."""
    hosts = min(nodes, hosts)
    return kind(
        hosts,
        cpus=cpus,
        slots=-(-nodes // hosts),
        pythons={f"ep{number + 1}": python for number in range(hosts)},
        config="\n".join((openmpiscript.pool_config(), _QUIET, config)),
    )


def submit(pool, nodes, arguments, program=None, **lines):
    job_dir = pool.workdir()
    if program:
        shutil.copy(program, job_dir)
        lines["transfer_input_files"] = program.name
    return pool.submit(job_dir, arguments, nodes=nodes, spread=False, environment=PATIENT, **lines)


def await_start(job):
    """A quiet pool can take a minute to notice that the last job's slots are free."""
    job.wait_until(lambda: "Node 0 executing" in (job.job_dir / "log").read_text(), 900)


def finish(job, patience=1800):
    """`job.wait`, without the parsing that would slow a big job down."""
    log, deadline = job.job_dir / "log", time.monotonic() + patience
    while not re.search(rb"\n0(05|09|12) \(", log.read_bytes()) and time.monotonic() < deadline:
        time.sleep(0.5)
    result = job.wait(10)
    assert (result.exit_code, result.starts) == (0, 1), job.describe()[-5000:]
    return result


def wrapper_of(pool, commit, additions=()):
    """The wrapper that this commit generates, after text has been added to some of its files."""
    folder = pool.workdir()
    source = subprocess.check_output(["git", "archive", commit], cwd=CLONE)
    subprocess.run(["tar", "x"], input=source, cwd=folder, check=True)
    for path, text in additions:
        with (folder / path).open("a") as file:
            file.write(text)
    generate = "python3", "-m", "condor_mpi", "wrapper", "--mpi-prefix", MPI.prefix
    pool.as_user(*generate, "-o", "wrapper", cwd=folder)
    return folder / "wrapper"


def hello(pool, nodes, mpi=MPI, wrapper="condor-mpi", cpus=1, **lines):
    """Returns the job and its result. `wrapper` may also be "openmpiscript", "least" or a path."""
    arguments, how = "hello", {"executable": wrapper}
    if wrapper == "condor-mpi":
        how = {"mpi": mpi}
    elif wrapper == "openmpiscript":
        how = {"executable": openmpiscript.script()}
    elif wrapper == "least":
        copy = shutil.copy(Path(__file__).with_name("least_wrapper.py"), pool.workdir())
        arguments, how = f"hello {mpi.prefix} {cpus}", {"executable": Path(copy)}
    program = mpi.build("tests/support/programs/hello.c")
    job = submit(pool, nodes, arguments, program, cpus=cpus, **how, **lines)
    result, ranks = finish(job), nodes * cpus
    assert result.stdout.count(f" of {ranks} ") == ranks, job.describe()[-5000:]
    return job, result


def bare_mpirun(pool, ranks, *command, patient=True, mpi=MPI, inside=()):
    """On one host, without HTCondor or us. Returns what it printed.

    Ranks that are not patient get a core each, as they do in a slot that is the whole host.
    `inside` is a command that runs the rest of its words.
    """
    binding = "none" if patient else "core"
    no_ssh = "OMPI_MCA_plm_rsh_agent=false"  # it looks for one even on a single host
    no_dns = "RES_OPTIONS=attempts:0"
    options = ("--oversubscribe", "--bind-to", binding) if "openmpi" in mpi.name else ()
    mpirun = f"{mpi.prefix}/bin/mpirun", *options, "-n", ranks
    words = (*inside, "env", *[PATIENT] * patient, no_ssh, no_dns, *mpirun, *command)
    return pool.on("ep1", *words, user="nobody", timeout=900).stdout


def record(job, event):
    lines = (job.job_dir / ".condor-mpi" / job.id / "events.jsonl").read_text().splitlines()
    return [line for line in map(json.loads, filter(None, lines)) if line["event"] == event]


class Supervisor:
    """A node's own process, while it lives."""

    def __init__(self, job, node):
        self._proc = job.pool.path(job.host_of(node), f"/proc/{job.wrapper_pid(node)}")

    def peak_megabytes(self):
        kib = int(re.search(r"VmHWM:\s+(\d+)", (self._proc / "status").read_text())[1])
        return kib * 1024 / 1e6

    def cpu_seconds(self):
        threads = self._proc.glob("task/*/schedstat")
        return sum(int(path.read_text().split()[0]) for path in threads) / 1e9

    def follow_peak(self):
        """Until it ends."""
        peak = 0
        try:
            while True:
                peak = self.peak_megabytes()
                time.sleep(0.02)
        except (OSError, TypeError):
            return peak


def timed(action, *arguments, **options):
    began = time.monotonic()
    action(*arguments, **options)
    return time.monotonic() - began


def mean_ratio(these, those):
    """The geometric mean over pairs of runs, and twice its standard error. Needs about 30 pairs."""
    logs = [log(this / that) for this, that in zip(these, those)]
    middle, error = mean(logs), 2 * stdev(logs) / len(logs) ** 0.5
    return f"{exp(middle):.3f} ({exp(middle - error):.3f} to {exp(middle + error):.3f})"


def mean_of(values):
    """The mean, and twice its standard error to either side."""
    middle, error = mean(values), 2 * stdev(values) / len(values) ** 0.5
    return f"{middle:.1f} ({middle - error:.1f} to {middle + error:.1f})"


def show(title, samples, unit="s", digits=2):
    print(title)
    for name, values in samples.items():
        middle, least, most = (f"{f(values):.{digits}f}" for f in (median, min, max))
        print(f"  {name:<28}{middle:>9} {unit}  ({least} to {most})", flush=True)
