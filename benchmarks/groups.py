"""What groups cost a busy pool, a group of 64 nodes, and groups that lose the access point.

PYTHONPATH=tests python benchmarks/groups.py [busy] [large] [cable] [resets]
"""

import argparse
import time

import measuring
from support import Pool
from support.jobs import events
from support.jobs.groups import NOT_DEDICATED, GroupWork, ask, gather_log, start
from support.waiting import wait_until

# HTCondor's defaults at ten times the speed, which makes our default gather timeout 30 s.
TENFOLD = """
NEGOTIATOR_INTERVAL = 6
NEGOTIATOR_CYCLE_DELAY = 2
CLAIM_WORKLIFE = 120
PRIORITY_HALFLIFE = 8640
UPDATE_INTERVAL = 30
"""
TIMEOUT, SLOTS, NODES = 30, 10, 6
STREAM = """
executable = /bin/sleep
arguments = $RANDOM_INTEGER(6, 60)
should_transfer_files = YES
accounting_group = stream
max_idle = 20
queue 100000
"""


def busy():
    with Pool(2, cpus=1, slots=SLOTS // 2, config=NOT_DEDICATED + TENFOLD) as pool:
        pool.as_user("condor_submit", "-", input=STREAM, cwd=pool.workdir())
        wait_until(lambda: "Unclaimed" not in pool.on("ap", "condor_status", "-af", "State").stdout)
        # As if the stream had had the pool to itself for long.
        name = pool.on("ap", "condor_status", "-af", "AccountingGroup").stdout.split()[0]
        pool.on("ap", "condor_userprio", "-setprio", name, SLOTS)
        time.sleep(2 * TIMEOUT)
        jobs = [
            start(pool, pool.workdir(user), ["--per-node", "sleep", 10 * TIMEOUT], NODES, user=user)
            for user in ("submitter", "submitter", "colleague")
        ]
        lost = 0
        for job, user in zip(jobs, ("submitter", "submitter", "colleague")):
            while not job.ended:
                time.sleep(5)
            report = ask(job, "report", user)
            assert (report["exit_code"], len(report["attempts"])) == (0, 1), job.describe()
            lost += (spent := slot_seconds(job) - NODES * 10 * TIMEOUT)
            print(
                f"job {job.id}: started after {report['queued_seconds']:.0f} s and "
                f"{len({line['number'] for line in gather_log(job, 'gave-up')})} failed tries; "
                f"{spent:.0f} slot seconds beyond its program's, of which `report` gives "
                f"{report['gathering_slot_seconds']:.0f} to gathering",
                flush=True,
            )
        print(f"lost: {lost / (lost + len(jobs) * NODES * 10 * TIMEOUT):.1%} of their slot time")


def slot_seconds(job):
    """By HTCondor's own log."""
    total, since = 0, {}
    for event in job.events(events.EXECUTING, events.EVICTED, events.TERMINATED):
        if event.code == events.EXECUTING:
            since[event.proc] = event.time
        else:
            total += event.time - since.pop(event.proc, event.time)
    return total


def large(nodes=64):
    with measuring.slots(nodes, config=NOT_DEDICATED) as pool:
        hello = measuring.MPI.build("tests/support/programs/hello.c")
        words = "--mpi-prefix", measuring.MPI.prefix, "-x", measuring.PATIENT, hello
        job = start(pool, pool.workdir(), words, nodes)
        while not job.ended:
            time.sleep(5)
        result = job.wait()
        assert (result.exit_code, result.stdout.count(f" of {nodes} ")) == (0, nodes)
        print(
            f"{nodes} nodes: {result.slot_time:.0f} s from the first slot to the end, "
            f"{len(gather_log(job, 'gave-up'))} failed tries"
        )


def cable():
    with Pool(config=NOT_DEDICATED) as pool:
        pool.remove_keep_dir()
        work = GroupWork(pool, pool.workdir(), "produce r.$N 100000; echo $N", gated=True)
        work.wait_until_written()
        with pool.cable_pulled("ap"):
            time.sleep(60)
            work.finish()
            time.sleep(60)
        began = time.monotonic()
        assert sorted(work.assert_done().stdout.split()) == ["0", "1", "2"]
        print(f"cable: ran once, and ended {time.monotonic() - began:.0f} s after it was back")


def resets(count=8):
    """Each strikes while a group with no companion and no kept copies delivers many files."""
    for files, size in ((3000, 5), (300, 300_000)):
        reset_during_delivery(count, files, size)


def reset_during_delivery(count, files, size):
    split = f"head -c {files * size} /dev/urandom | (cd d$N; split -b {size} -a 4)"
    script, restarted = f"produce big.$N 300000; mkdir d$N; {split}", 0
    for _ in range(count):
        with Pool(slots=3, config=NOT_DEDICATED) as pool:
            pool.remove_keep_dir()
            work = GroupWork(pool, pool.workdir(), script, gated=True, way="template")
            work.wait_until_written()
            work.finish()
            wait_until(lambda: any(work.record.glob("staged/*/d2/x*")), 120)  # noqa: B023
            pool.reset_connections()
            work.assert_done()
            assert len(list(work.job_dir.glob("d?/x*"))) == 3 * files
            restarted += bool(work.recorded("resumed"))
    print(f"resets, {size} bytes a file: all {count} ran once; in {restarted}, a member was lost")


def main():
    parts = {part.__name__: part for part in (busy, large, cable, resets)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    for name in parser.parse_args().parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
