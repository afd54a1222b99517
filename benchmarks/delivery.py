"""Delivery beside HTCondor's own output transfer, on one test pool, in one run. Needs root.

    PYTHONPATH=tests .venv/bin/python benchmarks/delivery.py
    PYTHONPATH=tests .venv/bin/python benchmarks/delivery.py --mib 4200 --files 10000 100000

A time runs from the program's last instruction to the job's "terminated" event. It is the median of
`--repeat` jobs, which take turns. Ours are a plain submit file and `condor-mpi submit`.
bare_chirp.py shows how much of their time is chirp's own.
Every delivered file is compared with what was written.
CPU time is that of the whole job on both hosts, less the program's; a busy machine moves it less.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import shutil
from pathlib import Path
from statistics import median
from typing import NamedTuple

from measuring import Supervisor
from support import Pool, wait_until
from support.jobs import events

WRITER = """#!/usr/bin/python3
import hashlib, os, sys, time
folder, count, size = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
digest, block = hashlib.sha256(), os.urandom(min(size, 1 << 20))
os.makedirs(folder, exist_ok=True)
for number in range(count):
    with open(f"{folder}/{number:07}", "wb") as file:
        for offset in range(0, size, len(block)):
            piece = b"%016d" % (number + offset) + block[16:]
            file.write(piece)
            digest.update(piece)
        if count == 1:
            os.fsync(file.fileno())
print(time.time(), time.process_time(), digest.hexdigest())
"""
SMALL = 1024
THEIRS, BARE = "HTCondor", "bare chirp"
PLAIN, SUBMIT = "a plain submit file", "condor-mpi submit"


class Figure(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def cpu_of_ended_jobs(pool: Pool) -> float:
    def table(*names: str) -> list:
        return [process for process in pool.processes(*pool.hosts) if process.name in names]

    def children(host: str, pid: int) -> float:
        fields = pool.path(host, f"/proc/{pid}/stat").read_text().split()
        return (int(fields[15]) + int(fields[16])) / os.sysconf("SC_CLK_TCK")

    wait_until(lambda: not table("condor_shadow", "condor_starter"), 600)
    wait_until(lambda: not pool.as_user("condor_q", "-af", "ClusterId").stdout, 600)
    return sum(children(each.host, each.pid) for each in table("condor_schedd", "condor_startd"))


def checksum(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.glob("[0-9]" * 7)):
        with open(path, "rb") as file:
            while piece := file.read(1 << 20):
                digest.update(piece)
    return digest.hexdigest()


def measure(pool: Pool, how: str, folder: str, count: int, size: int) -> Figure:
    job_dir, before = pool.workdir(), cpu_of_ended_jobs(pool)
    (job_dir / "write").write_text(WRITER)
    (job_dir / "write").chmod(0o755)
    words = ["--per-node", "./write", folder, count, size]
    if how == SUBMIT:
        job = pool.job(pool.cli("submit", "-N", 1, *words, cwd=job_dir).stdout.strip(), job_dir)
    elif how == PLAIN:
        job = pool.submit(job_dir, words, nodes=1, transfer_input_files="write")
    elif how == BARE:
        shutil.copy(Path(__file__).with_name("bare_chirp.py"), job_dir)
        lines = {"transfer_input_files": "write", "transfer_output_files": "write"}
        job = pool.submit(job_dir, words[1:], nodes=1, executable="bare_chirp.py", **lines)
    else:
        lines = {"executable": "write", "transfer_output_files": folder.strip(".") or None}
        job = pool.submit(job_dir, words[2:], nodes=1, **lines)
    peak = 0 if how in (THEIRS, BARE) else Supervisor(job, 0).follow_peak()
    result = job.wait(3600)
    written, own_cpu, expected = result.stdout.split()
    assert (result.exit_code, result.starts, checksum(job_dir / folder)) == (0, 1, expected)
    seconds = job.events(events.TERMINATED)[0].time - float(written)
    cpu_seconds = cpu_of_ended_jobs(pool) - before - float(own_cpu)
    shutil.rmtree(job_dir)
    return Figure(seconds, cpu_seconds, peak)


def compare(pool: Pool, title: str, repeat: int, *output: object) -> None:
    ways = THEIRS, BARE, PLAIN, SUBMIT
    rounds = [[measure(pool, how, *output) for how in ways] for _ in range(repeat)]
    print(title)
    for number, how in enumerate(ways):
        figures = [each[number] for each in rounds]
        seconds, cpu_seconds, _ = map(median, zip(*figures))
        line = f"  {how:<20}{seconds:7.2f} s, CPU {cpu_seconds:5.1f} s"
        if how != THEIRS:
            ratios = [each[number].seconds / each[0].seconds for each in rounds]
            line += f", time x{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        if how in (PLAIN, SUBMIT):
            line += f", peak {max(figure.peak_megabytes for figure in figures):.0f} MB"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--mib", type=int, nargs="*", default=[200, 2048], help="one file each")
    parser.add_argument("--files", type=int, nargs="*", default=[10_000], help="of 1 KiB each")
    parser.add_argument("--repeat", type=int, default=1)
    parser.add_argument("--flat", action="store_true", help="write into no folder of their own")
    arguments = parser.parse_args()
    folder = "." if arguments.flat else "data"
    with Pool(hosts=1, pythons={}) as pool:
        for mib in arguments.mib:
            compare(pool, f"{mib} MiB", arguments.repeat, folder, 1, mib << 20)
        for count in arguments.files:
            compare(pool, f"{count} files", arguments.repeat, folder, count, SMALL)


if __name__ == "__main__":
    main()
