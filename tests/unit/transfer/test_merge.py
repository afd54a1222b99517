"""A file that several nodes write is what it would be in one directory, or the merge is refused."""

import os
import random
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.sandboxes import Sandboxes, contents, write

from condor_mpi.transfer.commit import merging


def write_at(path, offset, data, flags=0):
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o644)
    os.pwrite(descriptor, data, offset)
    os.close(descriptor)


def append(path, data):
    write_at(path, 0, data, os.O_APPEND)


@settings(max_examples=200)
@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.sampled_from([1, 7, 5000, 9000])), min_size=2, max_size=7
    ),
    st.sampled_from(["new", "in place", "truncated", "truncated, the same again"]),
    st.integers(0, 99),
)
def test_disjoint_writes_give_the_whole_file_or_a_clash(pieces, start, seed):
    die = random.Random(seed)
    data = bytes(die.choices(range(1, 256), k=sum(size for _, size in pieces)))
    base = {"new": None, "truncated, the same again": data}.get(start, die.randbytes(len(data)))
    with tempfile.TemporaryDirectory() as root, mock.patch.object(merging, "_BLOCK", 4096):
        write(Path(root, "job"), **({"f": base} if base else {}))
        job, offset = Sandboxes(root, 3, ["f"] * bool(base)), 0
        for node in {node for node, _ in pieces} if start.startswith("truncated") else ():
            os.truncate(job.nodes[node] / "f", 0)
        for node, size in pieces:
            write_at(job.nodes[node] / "f", offset, data[offset : offset + size])
            offset += size
        job.deliver()
        assert not job.merged.clashes
        assert contents(job.job_dir) == {"f": data}


STEPS = st.tuples(
    st.integers(0, 2),
    st.sampled_from(["same", "other", "append", "truncate", "renew"]),
    st.integers(0, 12),
    st.integers(1, 8),
)


@settings(max_examples=300)
@given(
    st.lists(STEPS, min_size=2, max_size=6), st.sampled_from([b"012\n4567", b"\1\2\3\4\0\0\6\6"])
)
def test_whatever_nodes_do_to_an_input_the_merge_ends_and_keeps_every_new_byte(steps, base):
    with tempfile.TemporaryDirectory() as root:
        write(Path(root, "job"), f=base)
        job = Sandboxes(root, 3, ["f"])
        for number, (node, verb, at, size) in enumerate(steps):
            path, new = job.nodes[node] / "f", bytes([200 + number]) * size
            if verb == "renew":
                path.with_name("new").write_bytes(base[:at])
                path.with_name("new").rename(path)
            elif verb == "truncate":
                os.truncate(path, at)
            else:
                flags = os.O_APPEND * (verb == "append")
                write_at(path, at, base[at : at + size] if verb == "same" else new, flags)
        written = {byte for node in job.nodes for byte in (node / "f").read_bytes() if byte >= 200}
        job.deliver()
        kept = (path.read_bytes() for path in job.job_dir.rglob("*") if path.is_file())
        assert written <= set(b"".join(kept))


def two_nodes(root, base=None, **more):
    write(root / "job", **({} if base is None else {"f": base}), **more)
    job = Sandboxes(root, 2, [] if base is None else ["f"])
    return job, job.nodes[0] / "f", job.nodes[1] / "f"


def test_tails_follow_the_base_in_the_order_of_the_nodes(tmp_path):
    write(tmp_path / "job", f=b"base\n")
    job = Sandboxes(tmp_path, 3, ["f"])
    for node, tail in zip(job.nodes, (b"same\n", b"same\n", b"other\n")):
        append(node / "f", tail)
    job.deliver(overwrite=True)
    assert contents(job.job_dir) == {"f": b"base\nsame\nsame\nother\n"}
    assert job.replaced == {"f": b"base\n"}
    assert job.merged.notes == [
        "f was merged from nodes 0, 2 and 1 other, as each appended to the file."
    ]
    assert not (job.record / "staged").exists()


def test_writes_at_offsets_beyond_the_base_are_no_tails(tmp_path):
    job, first, second = two_nodes(tmp_path, b"head")
    write_at(first, 4, b"aaaa")
    write_at(second, 8, b"bbbb")
    job.deliver()
    assert contents(job.job_dir) == {"f": b"headaaaabbbb"}


def test_a_block_of_zeros_is_a_part_too_and_unproven_parts_stay(tmp_path):
    job, first, second = two_nodes(tmp_path)
    write_at(first, 0, bytes(4))
    write_at(second, 4, b"bbbb")
    job.deliver()
    assert contents(job.job_dir) == {"f": bytes(4) + b"bbbb"}
    assert len(contents(job.record / "staged")) == 2
    assert "staged/attempt-1.node-1/f" in job.merged.notes[0]


@pytest.mark.parametrize("texts", [(b"rank 0\n", b"rank 1\n"), (b"start\n", b"start\ndone\n")])
def test_logs_stay_separate_also_when_they_are_the_next_jobs_inputs(tmp_path, texts):
    for job in ("1.0", "2.0"):
        job = Sandboxes(tmp_path, 2, ["f"] * (job == "2.0"), job)
        for node, text in zip(job.nodes, texts):
            write(node, f=text)
        job.deliver()
        assert contents(job.job_dir) == {"f": texts[0], "f.node-1": texts[1]}
        assert not job.merged.clashes


@pytest.mark.parametrize("zeros", [1, 2, 3])
def test_binary_files_stay_separate_although_one_happens_to_start_with_zeros(tmp_path, zeros):
    job, first, second = two_nodes(tmp_path)
    first.write_bytes(b"\1" * 8)
    second.write_bytes(theirs := bytes(zeros) + b"\2" * 5)
    job.deliver()
    assert contents(job.job_dir) == {"f": b"\1" * 8, "f.node-1": theirs}


def overlap_in_a_new_file(first, second):
    write_at(first, 0, b"aaaaaa")
    write_at(second, 4, b"bbbb")


def overlap_in_place(first, second):
    write_at(first, 0, b"aaaaa")
    write_at(second, 4, b"bbbb")


def truncate_beside_a_write(first, second):
    write_at(first, 0, b"aa", os.O_TRUNC)
    write_at(second, 4, b"bbbb")


def renew_with_only_its_start(first, second):
    first.with_name("new").write_bytes(b"0123")
    first.with_name("new").rename(first)
    write_at(second, 4, b"4567")


def truncate_beside_the_same_bytes_again(first, second):
    write_at(first, 4, b"4567", os.O_TRUNC)
    write_at(second, 0, b"0123")


def zero_each_half(first, second):
    write_at(first, 0, bytes(4))
    write_at(second, 4, bytes(4))


def edit_meanwhile(first, second):
    write_at(first, 0, b"a")
    write_at(second, 4, b"b")
    write_at(first.parent.parent / "job/f", 7, b"e")


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (overlap_in_a_new_file, "the same place"),
        (overlap_in_place, "the same place"),
        (truncate_beside_a_write, "one truncated it"),
        (renew_with_only_its_start, "one truncated it"),
        (truncate_beside_the_same_bytes_again, "one truncated it"),
        (zero_each_half, "written zeros"),
        (edit_meanwhile, "changed meanwhile"),
    ],
)
def test_a_clash_replaces_nothing_and_keeps_every_part(tmp_path, program, cause):
    job, *copies = two_nodes(tmp_path, None if program is overlap_in_a_new_file else b"01234567")
    program(*copies)
    before = contents(job.job_dir)
    write(job.nodes[1], other=b"fine")
    job.deliver()
    [clash] = job.merged.clashes
    assert cause in clash
    assert contents(job.job_dir) == {**before, "other": b"fine"}
    parts = {f"attempt-1.node-{node}/f": copy.read_bytes() for node, copy in enumerate(copies)}
    assert contents(job.record / "staged") == parts


def test_holes_are_neither_staged_nor_delivered(tmp_path):
    job, first, second = two_nodes(tmp_path)
    write_at(first, 0, b"a")
    write_at(second, 20 << 20, b"b")
    write_at(job.nodes[0] / "ends in a hole", 0, b"c")
    os.truncate(job.nodes[0] / "ends in a hole", 10 << 20)
    job.deliver()
    assert contents(job.job_dir) == {
        "f": b"a" + bytes((20 << 20) - 1) + b"b",
        "ends in a hole": b"c" + bytes((10 << 20) - 1),
    }
    assert sum(path.stat().st_blocks for path in job.job_dir.iterdir()) * 512 < 1 << 20


def test_texts_that_were_written_anew_are_not_mixed(tmp_path):
    job, first, second = two_nodes(tmp_path, b"best=100\n")
    first.write_bytes(b"best=200\n")
    second.write_bytes(b"best=105\n")
    job.deliver()
    assert contents(job.job_dir) == {"f": b"best=100\n"}
    assert "the whole text anew" in job.merged.clashes[0]


def test_a_node_that_only_sets_the_length_may_write_zeros(tmp_path):
    job, first, second = two_nodes(tmp_path, b"\1\1\1\1")
    os.truncate(first, 4)
    write_at(first, 0, b"\2\0")
    write_at(second, 2, b"\3\1")
    job.deliver()
    assert contents(job.job_dir) == {"f": b"\2\0\3\1"}


def test_nodes_that_each_set_the_length_of_a_binary_input_still_share_it(tmp_path):
    job, *copies = two_nodes(tmp_path, b"\1\n\1\1")
    for offset, copy in zip((0, 2), copies):
        os.truncate(copy, 4)
        write_at(copy, offset, b"\2\3")
    job.deliver()
    assert contents(job.job_dir) == {"f": b"\2\3\2\3"}


@pytest.mark.parametrize(
    ("program", "result"),
    [
        (lambda path: append(path, b"done\n"), b"base\ndone\ndone\n"),
        (lambda path: path.write_bytes(b"base\ndone\n"), b"base\ndone\n"),
        (lambda path: write_at(path, 0, b"same\nmore\n"), b"same\nmore\n"),
    ],
)
def test_identical_parts_add_up_only_if_they_were_appended(tmp_path, program, result):
    job, *copies = two_nodes(tmp_path, b"base\n")
    for copy in copies:
        program(copy)
    job.deliver()
    assert contents(job.job_dir) == {"f": result}


def test_identical_appends_to_an_input_that_was_edited_meanwhile_clash(tmp_path):
    job, *copies = two_nodes(tmp_path, b"base\n")
    for copy in copies:
        append(copy, b"done\n")
    write(job.job_dir, f=b"edited\n")
    job.deliver()
    [clash] = job.merged.clashes
    assert "nodes 0 and 1 other, and cannot be merged: the file that they were sent" in clash
    assert contents(job.job_dir) == {"f": b"edited\n"}
    assert [path.read_bytes() for path in job.job_dir.glob(".*/*/*/*/f")] == [b"base\ndone\n"]


def test_identical_rewrites_need_no_base(tmp_path):
    job, *copies = two_nodes(tmp_path, b"base\n")
    for copy in copies:
        write_at(copy, 0, b"new and longer\n")
    (job.job_dir / "f").unlink()
    job.deliver()
    assert contents(job.job_dir) == {"f": b"new and longer\n"}


@pytest.mark.parametrize("second", [b"done\n", b"other\n"])
def test_appends_add_up_for_an_input_that_the_jobs_directory_lacks(tmp_path, second):
    job, *copies = two_nodes(tmp_path, b"base\n")
    for copy, tail in zip(copies, (b"done\n", second)):
        append(copy, tail)
    (job.job_dir / "f").unlink()
    job.deliver()
    assert contents(job.job_dir) == {"f": b"base\ndone\n" + second}


def test_the_same_record_at_the_end_of_a_binary_input_arrives_once(tmp_path):
    job, *copies = two_nodes(tmp_path, b"REC1\1\n")
    for copy in copies:
        write_at(copy, 6, b"REC2\1\n")
    job.deliver()
    assert contents(job.job_dir) == {"f": b"REC1\1\nREC2\1\n"}
    assert "one copy arrives: f." in job.merged.notes[0]


def test_zeros_that_mpi_io_wrote_over_another_nodes_data_clash(tmp_path):
    job, first, second = two_nodes(tmp_path)
    write_at(first, 0, b"aaaabbbb")
    write_at(second, 4, bytes(2))
    entries = [entry._replace(joined=bool(entry.node)) for entry in job.stage().entries]
    assert merging.merge_all(job.files, job.paths, entries, lambda: None).clashes


def test_an_input_that_starts_with_a_zero_is_merged_if_no_byte_of_it_was_lost(tmp_path):
    job, first, second = two_nodes(tmp_path, b"\0a\0\0b\0")
    write_at(first, 2, b"c")
    write_at(second, 5, b"d")
    job.deliver()
    assert contents(job.job_dir) == {"f": b"\0ac\0bd"}
