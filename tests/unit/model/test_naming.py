"""Names at home: nothing is lost, nothing overwrites anything, and chirp can carry them all."""

import os

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from condor_mpi.chirp.wire import encode_request
from condor_mpi.model.files import globs
from condor_mpi.model.files.commit_rules import Survey
from condor_mpi.model.files.manifest import (
    FILE,
    FOLDER,
    LINK,
    Entry,
    OutputRules,
    decode_manifest,
    encode_manifest,
)
from condor_mpi.model.files.naming import assign_names, carriable
from condor_mpi.model.files.paths import parents

RIVALS = ["a", "b", "a.node-1", "a.attempt-1", "\n", "%0A", ".condor-mpi", "\n" * 255, "x" * 255]
PATHS = st.lists(st.sampled_from(RIVALS), min_size=1, max_size=2).map("/".join)
ANY_PATH = st.lists(
    st.binary(max_size=12).map(lambda raw: os.fsdecode(raw.replace(b"\0", b"")))
    | st.sampled_from(["..", ".", " " * 255, "é" * 127, *RIVALS]),
    max_size=16,
).map("/".join)


def entry(path, node, kind=FILE, content="x"):
    sha256, target = (content, "") if kind == FILE else ("", content * (kind == LINK))
    return Entry(path, path, kind, len(sha256), 0o644, 0, node, sha256, target)


ENTRIES = st.lists(
    st.builds(
        entry,
        PATHS,
        st.integers(0, 2),
        st.sampled_from([FILE, FILE, FOLDER, LINK]),
        st.sampled_from("xy"),
    ),
    max_size=12,
    unique_by=lambda entry: (entry.node, entry.source),
)


@given(ANY_PATH)
@example("../../etc/passwd")
@example("/".join([" " * 255] * 15))
def test_any_path_gets_a_name_that_chirp_carries_and_that_stays_inside(path):
    name = carriable(path)
    for part in name.split("/"):
        assert part not in ("", ".", "..")
        assert len(os.fsencode(part)) <= 255
    whole = f"/{'job/' * 100}{name}"
    encode_request("rename", f"{whole}.part-1234567.0-10-1000-100-0-1000000", whole)
    assert carriable(name) == name


@settings(max_examples=300)
@given(ENTRIES, st.lists(PATHS, max_size=2), st.randoms(use_true_random=False))
def test_every_content_gets_a_name_of_its_own_whatever_the_order(entries, reserved, random):
    rules = OutputRules(reserved=reserved)
    named = assign_names(entries, rules, {}).entries
    assert assign_names(random.sample(entries, len(entries)), rules, {}).entries == named
    files = [e.name for e in named if e.kind != FOLDER]
    folders = {e.name for e in named if e.kind == FOLDER}
    folders.update(parent for e in named for parent in parents(e.name))
    assert len(set(files)) == len(files)
    assert not set(files) & {*folders, *reserved}
    assert all(e.name == carriable(e.name) and e.name.split("/")[0] != ".condor-mpi" for e in named)
    for owed in entries:
        assert any(
            carriable(e.source) == carriable(owed.source) and e.same_content(owed) for e in named
        )


@given(ENTRIES, ENTRIES)
def test_an_earlier_attempts_different_file_is_moved_to_a_free_name(first, second):
    earlier = {e.name: (1, e) for e in assign_names(first, OutputRules(), {}).entries}
    named = assign_names(second, OutputRules(), earlier).entries
    moved = [e.displaces for e in named if e.displaces]
    assert len(set(moved)) == len(moved)
    assert not set(moved) & {*earlier, *(e.name for e in named)}
    for new in named:
        if (old := earlier.get(new.name, (0, None))[1]) and old.kind != FOLDER:
            assert bool(new.displaces) != new.same_content(old)


@given(ENTRIES, st.sets(st.sampled_from(RIVALS[:4])))
def test_names_step_aside_for_what_is_in_the_way_at_home(entries, in_the_way):
    survey = Survey(dict.fromkeys(in_the_way, "a file"))
    named = assign_names(entries, OutputRules(), {}, (), survey).entries
    files = [e.name for e in named if e.kind != FOLDER]
    folders = {e.name for e in named if e.kind == FOLDER}
    folders.update(parent for e in named for parent in parents(e.name))
    assert len(set(files)) == len(files)
    assert not set(files) & folders
    assert not {*files, *folders} & in_the_way
    assert len(named) == len(assign_names(entries, OutputRules(), {}).entries)


def test_the_times_of_remapped_files_do_not_decide_which_keeps_the_name():
    entries = [entry("a", 0, content="x"), entry("b", 0, content="y")._replace(mtime=2**30)]
    named = assign_names(entries, OutputRules(remaps=[("a", "r"), ("b", "r")]), {}).entries
    assert [(e.source, e.name) for e in named] == [("a", "r"), ("b", "r.node-0")]


def test_lowest_node_keeps_the_name_and_identical_files_become_one():
    entries = [entry("r", 3, content="y"), entry("r", 2), entry("r", 1)]
    named = assign_names(entries, OutputRules(), {}).entries
    assert [(e.node, e.name, e.copies) for e in named] == [(1, "r", 2), (3, "r.node-3", 1)]
    assert {e.shares for e in named} == {"r"}


@given(st.lists(st.builds(entry, ANY_PATH, st.integers(0, 9)), max_size=3), st.data())
def test_manifest_is_read_back_whole_or_not_at_all(entries, choose):
    data = b"".join(encode_manifest(entries))
    assert decode_manifest(data) == entries
    with pytest.raises(ValueError):
        decode_manifest(data[: choose.draw(st.integers(0, len(data) - 2))])


@pytest.mark.parametrize(
    ("pattern", "taken", "left"),
    [
        ("*.dat", "a/b/.c.dat", "a.data"),
        ("plots/", "a/plots/b/c", "plots2"),
        ("./top", "top/a", "a/top"),
        ("a/*.dat", "a/b.dat", "a/b/c.dat"),
        ("a/**/z", "a/b/c/z", "b/a/z"),
        ("r[1]", "r[1]", "r2"),
    ],
)
def test_patterns_take_what_the_manual_says(pattern, taken, left):
    assert globs.matches(taken, [pattern])
    assert not globs.matches(left, [pattern])
