"""Run records that are torn, edited, growing or from a later release can all be read."""

import contextlib
import functools
import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.software.cache import CLONE

from condor_mpi import cli
from condor_mpi.access.errors import NoExitCodeError, UnknownJobError, WaitTimeoutError
from condor_mpi.access.follow.logs import OutputTail
from condor_mpi.access.follow.lookup import look_up
from condor_mpi.access.follow.record import SHAPES, Record
from condor_mpi.access.job import Job

USED = {"cpu_seconds": 2.0, "user_seconds": 1.5, "system_seconds": 0.5}
USED |= {"peak_memory_bytes": 1 << 20, "wall_seconds": 4.0}
NODE = {"node": 0, **USED, "supervisor_cpu_seconds": 0.1, "ranks": [{"rank": 0, **USED}] * 2}
HEADER = {"job": "run-1", "global_id": "run-1", "command": ["a"], "nodes": 1, "slots": ["h"]}
FAILURE = {"kind": "failed", "exit_code": 3, "message": "m", "node": 0, "rank": 0}
STORY = [
    ("attempt", {**HEADER, "token": "1", "spool": "/nonexistent"}),
    ("phase", {"phase": "meeting"}),
    ("joined", {"node": 0, "host": "h", "slot": "h", "cpus": 2, "memory_bytes": 1 << 30}),
    ("layout", {"counts": [2], "threads": 1, "mpi": "MPICH"}),
    ("phase", {"phase": "running"}),
    ("suspended", {}),
    ("continued", {}),
    ("checkpoint", {"number": 1}),
    ("usage", {**USED, "nodes": [NODE]}),
    ("node-lost", {"node": 0, "host": "h", "why": "w"}),
    ("outcome", {**FAILURE, "stderr_tail": "t", "out_of_memory": False}),
    ("phase", {"phase": "delivering"}),
    ("listed", {"files": 1, "bytes": 9}),
    ("waiting", {"why": "w"}),
    ("progress", {"bytes_sent": 3, "bytes_total": 9, "waiting": False}),
    ("uploaded", {"node": 0, "began": 0.5}),
    ("delivered", {"files": 1, "bytes": 9, "missing": [], "kept": []}),
    ("ended", {"exit_code": 3, "complaints": [], "requeue": False}),
]
EVENTS = [
    {"format": 1, "event": name, "attempt": 1, "time": 1.7e9 + n, **fields}
    for n, (name, fields) in enumerate(STORY)
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)


def encoded(events):
    return b"".join(json.dumps(event).encode() + b"\n" for event in events)


@contextlib.contextmanager
def record_of(data):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "events.jsonl").write_bytes(data)
        yield Path(folder)


def alive(events, spool):
    """The same events, of a job whose spool still exists."""
    return [{**event, "spool": str(spool)} if "spool" in event else event for event in events]


def views(folder):
    """What each command prints. It is strict JSON, and steers no terminal."""
    pages = []
    for command in ("status", "why", "report"):
        for flags in ([], ["--json"]):
            with contextlib.redirect_stdout(io.StringIO()) as page:
                assert cli.main([command, str(folder), *flags]) == 0
            assert b"\x1b" not in page.getvalue().encode()
        pages.append(json.loads(page.getvalue(), parse_constant=pytest.fail))
        pages[-1].pop("record", None)
    return pages


@functools.cache
def clean_views():
    with record_of(encoded(EVENTS)) as clean:
        return views(clean)


@given(st.integers(0, len(encoded(EVENTS))), st.booleans())
def test_record_cut_at_any_byte_reads_as_its_whole_lines(length, running):
    with tempfile.TemporaryDirectory() as spool:
        data = encoded(alive(EVENTS, spool) if running else EVENTS)[:length]
        with record_of(data) as folder:
            _, _, report = views(folder)
    whole = data.count(b"\n")
    assert report["cpu_seconds"] == (2 if whole > 8 else 0)
    assert report["exit_code"] == (3 if whole == len(EVENTS) else None)


@given(st.lists(st.tuples(st.integers(0, len(EVENTS)), st.binary() | VALUES), max_size=5))
def test_unknown_lines_events_and_fields_change_nothing(additions):
    lines = [encoded([{**event, "later": [1]}]).replace(b"\n", b"\r\n") for event in EVENTS]
    for place, junk in additions:
        later = {"event": "later", "attempt": 2, "time": 0, "what": junk}
        lines.insert(place, junk + b"\n" if isinstance(junk, bytes) else encoded([later, junk]))
    with record_of(b"".join(lines)) as edited:
        assert views(edited) == clean_views()


@settings(max_examples=100)
@given(st.data())
def test_no_value_in_any_field_breaks_a_command(data):
    with tempfile.TemporaryDirectory() as spool:
        events = alive(EVENTS, spool)[: data.draw(st.integers(1, len(EVENTS)))]
        events = json.loads(json.dumps(events))
        nodes = [node for e in events if e["event"] == "usage" for node in e["nodes"]]
        targets = [*events, *nodes, *(rank for node in nodes for rank in node["ranks"])]
        for _ in range(3):
            target = data.draw(st.sampled_from(targets))
            target[data.draw(st.sampled_from(sorted(target)))] = data.draw(VALUES)
        with record_of(encoded(events)) as folder:
            views(folder)


@given(st.lists(st.integers(0, len(encoded(EVENTS))), max_size=6))
def test_record_read_while_it_grows_is_the_same_as_read_at_once(cuts):
    data = encoded(EVENTS)
    with record_of(b"") as folder:
        record = Record(folder)
        for cut in (*sorted(cuts), len(data)):
            (folder / "events.jsonl").write_bytes(data[:cut])
            attempts = record.attempts()
    assert [attempt.events for attempt in attempts] == [EVENTS]


@given(
    st.lists(st.tuples(st.sampled_from([1, 2]), st.integers(-3, 3), st.binary(min_size=1))),
    st.lists(st.tuples(st.sampled_from(["stdout", "stderr", "index"]), st.integers(1, 30))),
    st.booleans(),
)
def test_output_comes_once_in_whatever_order_its_files_arrive(pieces, arrivals, index_lost):
    files = {"stdout": b"", "stderr": b"", "index": b""}
    for stream, rank, data in pieces:
        files[["stdout", "stderr"][stream - 1]] += data
        files["index"] += b"%d 0 %d %d\n" % (stream, rank, len(data))
    with tempfile.TemporaryDirectory() as spool, record_of(encoded(alive(EVENTS[:1], spool))) as at:
        tail, got, sizes = OutputTail(look_up(str(at))), [], dict.fromkeys(files, 0)
        rest = [(name, len(data)) for name, data in files.items()][: 3 - index_lost]
        for name, more in (*arrivals, *rest):
            sizes[name] += more
            (at / f"attempt-1.{name}").write_bytes(files[name][: sizes[name]])
            got += tail.more()
        got += tail.more(last=True)
    for name in ("stdout", "stderr"):
        assert b"".join(piece.data for piece in got if piece.stream == name) == files[name]
    if not index_lost:
        assert [(p.rank, p.data) for p in got] == [(rank, data) for _, rank, data in pieces]


def usage_event(cpu_seconds, later_by):
    """`later_by` is in seconds after the one in `EVENTS`."""
    [usage] = (event for event in EVENTS if event["event"] == "usage")
    used = {"cpu_seconds": cpu_seconds, "nodes": [{**NODE, "cpu_seconds": cpu_seconds}]}
    return {**usage, **used, "time": usage["time"] + later_by}


def cpu_seconds_of(job):
    """Which `status` and `report` agree on, for the job and for its one node."""
    status, report = job.status(), job.report()
    [seconds] = {each.cpu_seconds for each in (status, *status.nodes, report)}
    assert [node.cpu_seconds for node in report.attempts[0].nodes] == [seconds]
    return seconds


@pytest.mark.parametrize(
    ("data", "cpu_seconds"),
    [
        (encoded([usage_event(7, 2), usage_event(9, 3)]), 9),
        (encoded([usage_event(7, 2), usage_event(9, 3)])[:-20], 7),
        (b"\xff\0{\n" + encoded([usage_event(7, 2), usage_event("many", 3)]), 7),
        (encoded([usage_event(1, -1)]), 2),
        (b"\0" * 100, 2),
    ],
    ids=["newer", "torn", "edited", "older", "ruined"],
)
def test_newest_whole_usage_counts_also_from_its_own_file(data, cpu_seconds):
    with record_of(encoded(EVENTS)) as folder:
        job, path = Job(folder), folder / "attempt-1.usage.jsonl"
        assert cpu_seconds_of(job) == 2
        path.write_bytes(encoded([usage_event(5, 1)]))
        assert cpu_seconds_of(job) == 5

        before = path.stat().st_ctime_ns
        while path.stat().st_ctime_ns == before:  # a file system's clock has coarse ticks
            (folder / "new").write_bytes(data)
            (folder / "new").replace(path)
        assert cpu_seconds_of(job) == cpu_seconds_of(Job(folder)) == cpu_seconds


def test_late_usage_is_read_again_when_the_events_are_replaced():
    with record_of(encoded(EVENTS)) as folder:
        (folder / "attempt-1.usage.jsonl").write_bytes(encoded([usage_event(9, 3)]))
        assert cpu_seconds_of(job := Job(folder)) == 9
        (folder / "new").write_bytes(encoded(EVENTS))
        (folder / "new").replace(folder / "events.jsonl")
        assert cpu_seconds_of(job) == 9


def why_with(**changes):
    """`changes` are fields, by the name of their event."""
    events = [{**event, **changes.get(event["event"], {})} for event in EVENTS]
    with record_of(encoded(events)) as folder:
        return Job(folder).why()


def test_next_step_of_an_outcome_is_the_same_from_its_fields_and_from_an_older_text():
    old = {"message": "it broke.\nNext: mend it."}
    fields = {"cause": "it broke.", "next_step": "mend it."}
    assert why_with(outcome=old).next_step == "mend it."
    assert why_with(outcome=old) == why_with(outcome={**old, **fields})
    assert why_with(outcome=old) == why_with(outcome={"message": "other words", **fields})


def test_next_step_of_an_end_is_the_same_from_its_fields_and_from_an_older_text():
    old = {"complaints": ["a is late.", "b is missing.\nNext: fetch it."]}
    problems = [
        {"text": "a is late.", "next_step": ""},
        {"text": "b is missing.", "next_step": "fetch it."},
    ]
    assert why_with(ended=old).next_step == "fetch it."
    assert why_with(ended=old) == why_with(ended={**old, "problems": problems})
    assert why_with(ended=old) == why_with(ended={"complaints": ["other"], "problems": problems})


def test_every_event_that_we_rely_on_is_documented():
    page = (CLONE / "docs/run-record.md").read_text()
    assert [name for name in SHAPES if f"`{name}`" not in page] == []


def test_wait_on_a_record_alone_never_invents_an_exit_code(tmp_path):
    with record_of(encoded(EVENTS)) as ended:
        assert Job(ended / "events.jsonl").wait() == 3
    with record_of(encoded(EVENTS[:-1])) as killed, pytest.raises(NoExitCodeError):
        Job(killed).wait()
    with record_of(encoded(alive(EVENTS[:5], tmp_path))) as going, pytest.raises(WaitTimeoutError):
        Job(going).wait(timeout=0)
    with pytest.raises(UnknownJobError):
        Job(tmp_path)


@pytest.mark.parametrize("command", ["logs", "report", "status", "why"])
def test_closed_pipe_gives_one_line(command):
    reader, writer = os.pipe()
    os.close(reader)
    with record_of(encoded(EVENTS)) as folder, open(writer, "wb") as closed:
        (folder / "attempt-1.stdout").write_text("text\n")
        words = [sys.executable, "-m", "condor_mpi", command, folder]
        done = subprocess.run(words, stdout=closed, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 141
    assert done.stderr == "condor-mpi: stopped, because the output was closed.\n"
