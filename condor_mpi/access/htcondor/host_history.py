"""Ask execute hosts how a job's starters ended there, which nothing on the access point knows.

A *starter* is the HTCondor process that runs the job in one slot. HTCondor's Python bindings block
for minutes on a host that is down, so each host is asked by a process of its own.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress

from condor_mpi.access.htcondor import schedd
from condor_mpi.model.files.lines import Line, decode_lines, encode_line

_SECONDS, _AT_ONCE = 6, 64


def starter_ends(hosts: Collection[str], cluster: int, submitted: int) -> dict[str, list[Line]]:
    """Return the job's ended starters for each host that answers.

    Each has its `node`, its wait `status`, the time `at` which it ended, and a `token`. The token
    is the run's `JobCurrentStartDate`. `submitted` is the time at which the job was queued.
    """
    command = [sys.executable, "-m", __name__, str(cluster), str(submitted), *hosts]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd="/")
    except OSError:  # such as a limit on processes, which must not end a wait
        return {}
    ends: dict[str, list[Line]] = {}
    for line in decode_lines(done.stdout):
        ends.setdefault(line["host"], []).extend([line] * (line["event"] == "run"))
    return ends


def _ask(location: schedd.ClassAd, cluster: int, submitted: int) -> None:
    host, htcondor = location["Machine"], schedd.bindings()
    older = f"CompletionDate > 0 && CompletionDate < {submitted - 3600}"
    ads = htcondor.Startd(location).history(
        f"ClusterId == {cluster} && QDate == {submitted}",
        ["JobCurrentStartDate", "Node", "StarterExitStatus", "CompletionDate"],
        since=htcondor.classad.ExprTree(older),
    )
    os.write(1, encode_line("answered", host=host))
    for ad in ads:
        token, status = schedd.value(ad, "JobCurrentStartDate"), ad.get("StarterExitStatus", 0)
        node, at = schedd.value(ad, "Node", 0), schedd.value(ad, "CompletionDate", 0)
        line = encode_line("run", host=host, token=str(token), node=node, status=status, at=at)
        os.write(1, line)


def _main(cluster: str, submitted: str, *hosts: str) -> None:
    htcondor = schedd.bindings()
    signal.alarm(_SECONDS)
    wanted = f"member(Machine, {{{', '.join(map(htcondor.classad.quote, hosts))}}})"
    slots = htcondor.Collector().query(
        htcondor.AdType.Startd, wanted, ["Machine", "MyAddress", "CondorVersion"]
    )
    signal.alarm(0)
    for number, location in enumerate({ad["MyAddress"]: ad for ad in slots}.values()):
        if number >= _AT_ONCE:
            os.wait()
        if os.fork() == 0:
            signal.alarm(_SECONDS)
            with suppress(Exception):
                _ask(location, int(cluster), int(submitted))
            os._exit(0)


if __name__ == "__main__":
    _main(*sys.argv[1:])
