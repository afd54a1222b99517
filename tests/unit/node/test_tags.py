"""A rank's processes are found by their tag, whatever limit on file locks the site has set."""

import json
import os
import signal
import subprocess

import pytest

from condor_mpi.generator.bundle import write_wrapper
from condor_mpi.process import children


def run(folder, hard_limit, *words):
    write_wrapper(folder / "wrapper")
    command = [
        "bash",
        "-c",
        f'ulimit -x {hard_limit}; exec sh wrapper --per-node "$@"',
        "-",
        *words,
    ]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("hard_limit", [1000, 1 << 30])
def test_under_a_low_limit_a_ranks_processes_are_signalled_and_counted(tmp_path, hard_limit):
    inner = "trap 'echo told; exit' TERM; kill $SUPERVISOR; while :; do sleep 0.1; done"
    outer = 'trap : TERM; seq 3000000 >/dev/null; SUPERVISOR=$PPID sh -c "$0"'
    done = run(tmp_path, hard_limit, "sh", "-c", outer, inner)
    assert (done.returncode, done.stdout) == (143, "told\n")
    [events] = tmp_path.rglob("events.jsonl")
    *_, usage = (
        line
        for line in map(json.loads, events.read_text().split("\n")[:-1])
        if line["event"] == "usage"
    )
    assert usage["nodes"][0]["ranks"][0]["cpu_seconds"] > 0


def test_a_limit_that_leaves_no_room_for_a_tag_is_named(tmp_path):
    done = run(tmp_path, 1, "touch", "ran")
    assert (done.returncode, (tmp_path / "ran").exists()) == (125, False)
    assert "the hard limit on file locks is 1" in done.stderr and "ulimit -Hx" in done.stderr


def test_a_daemons_shell_is_no_rank_and_outlasts_a_warning():
    (said, out), (waiting, go), own = os.pipe(), os.pipe(), children.tag_of(os.getpid())
    script = "read -r _ <&7; pwd; ulimit -n; yes | head -n 1; echo $A"
    pid = children.start_shell(script, {"A": "é b"}, {1: out, 2: out, 7: waiting}, 99)
    os.kill(pid, signal.SIGUSR1)
    assert (children.tag_of(pid), os.getpgid(pid), children.tag_of(os.getpid())) == (0, pid, own)
    for end in (out, waiting, go):
        os.close(end)
    with open(said, "rb") as file:
        assert (file.read().decode(), os.waitpid(pid, 0)[1]) == ("/\n99\ny\né b\n", 0)
