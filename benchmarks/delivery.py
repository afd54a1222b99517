"""Delivery beside HTCondor's own output transfer, on one test pool, in one run. Needs root.

    PYTHONPATH=tests .venv/bin/python benchmarks/delivery.py
    PYTHONPATH=tests .venv/bin/python benchmarks/delivery.py --mib 4200 --files 10000 100000

A time runs from the program's last instruction to the job's "terminated" event, and is the best
of `--repeat` jobs, which take turns. Every delivered file is compared with what was written.
CPU time is that of the whole job on both hosts, less the program's; a busy machine moves it less.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from measuring import Supervisor
from support import Pool, wait_until
from support.jobs import events

WRITER = """#!/usr/bin/python3
import hashlib, os, sys, time
count, size = map(int, sys.argv[1:])
digest, block = hashlib.sha256(), os.urandom(min(size, 1 << 20))
os.mkdir("data")
for number in range(count):
    with open(f"data/{number:07}", "wb") as file:
        for offset in range(0, size, len(block)):
            piece = b"%016d" % (number + offset) + block[16:]
            file.write(piece)
            digest.update(piece)
        if count == 1:
            os.fsync(file.fileno())
print(time.time(), time.process_time(), digest.hexdigest())
"""
SMALL = 1024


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
    return sum(children(each.host, each.pid) for each in table("condor_schedd", "condor_startd"))


def checksum(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        with open(path, "rb") as file:
            while piece := file.read(1 << 20):
                digest.update(piece)
    return digest.hexdigest()


def measure(pool: Pool, ours: bool, count: int, size: int) -> Figure:
    job_dir, before = pool.workdir(), cpu_of_ended_jobs(pool)
    (job_dir / "write").write_text(WRITER)
    (job_dir / "write").chmod(0o755)
    if ours:
        words = ["--per-node", "./write", count, size]
        job = pool.submit(job_dir, words, nodes=1, transfer_input_files="write")
    else:
        lines = {"executable": "write", "transfer_output_files": "data"}
        job = pool.submit(job_dir, [count, size], nodes=1, **lines)
    peak = Supervisor(job, 0).follow_peak() if ours and count == 1 else 0
    result = job.wait(3600)
    written, own_cpu, expected = result.stdout.split()
    assert (result.exit_code, result.starts, checksum(job_dir / "data")) == (0, 1, expected)
    shutil.rmtree(job_dir / "data")
    seconds = job.events(events.TERMINATED)[0].time - float(written)
    return Figure(seconds, cpu_of_ended_jobs(pool) - before - float(own_cpu), peak)


def compare(pool: Pool, title: str, count: int, size: int, repeat: int) -> None:
    pairs = [[measure(pool, ours, count, size) for ours in (False, True)] for _ in range(repeat)]
    theirs, ours = (min(figures) for figures in zip(*pairs))
    extra = f"{ours.seconds / count * 1000:.2f} ms a file"
    if count == 1:
        extra = (
            f"throughput x{theirs.seconds / ours.seconds:.2f}, peak {ours.peak_megabytes:.0f} MB"
        )
    print(
        f"{title:>14}  HTCondor {theirs.seconds:6.2f} s  condor-mpi {ours.seconds:6.2f} s  "
        f"time x{ours.seconds / theirs.seconds:.2f}, {extra}; "
        f"CPU {theirs.cpu_seconds:.1f} s and {ours.cpu_seconds:.1f} s",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--mib", type=int, nargs="*", default=[200, 2048], help="one file each")
    parser.add_argument("--files", type=int, nargs="*", default=[10_000], help="of 1 KiB each")
    parser.add_argument("--repeat", type=int, default=1)
    arguments = parser.parse_args()
    with Pool(hosts=1, pythons={}) as pool:
        for mib in arguments.mib:
            compare(pool, f"{mib} MiB", 1, mib << 20, arguments.repeat)
        for count in arguments.files:
            compare(pool, f"{count} files", count, SMALL, arguments.repeat)


if __name__ == "__main__":
    main()
