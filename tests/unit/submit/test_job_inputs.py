"""Inputs that would have one name on the nodes are found, however many there are."""

import itertools
import sys

import pytest

from condor_mpi.access.submit import job_inputs
from condor_mpi.model.errors import UsageError

# As the user names it, with the top name that it gets on the nodes, and whether it moves there.
LANDINGS = {
    "data": ("data", False),
    "data/a": ("data", False),
    "data/b": ("data", False),
    "a": ("a", False),
    "../data": ("data", True),
    "../a": ("a", True),
    "../other/a": ("a", True),
    "../other/b": ("b", True),
    "osdf:///store/a": ("a", True),
}


@pytest.fixture
def job_dir(tmp_path):
    for name in ("job/data/a", "job/data/b", "job/a", "data/a", "a", "other/a", "other/b"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path.resolve() / "job"


def add_all(job_dir, names):
    inputs = job_inputs.Inputs(job_dir)
    for name in names:
        inputs.add(name)
    return inputs


def first_clash(job_dir, names):
    """By comparing each name with every earlier one."""
    for place, name in enumerate(names):
        for earlier in names[:place]:
            (top, moves), (earlier_top, earlier_moves) = LANDINGS[name], LANDINGS[earlier]
            if name != earlier and top == earlier_top and (moves or earlier_moves):
                first, second = (one.replace("..", str(job_dir.parent)) for one in (earlier, name))
                return f"{first} and {second} would both be {top} on the nodes."
    return None


def test_clashes_are_those_that_comparing_all_pairs_finds(job_dir):
    for names in itertools.product(LANDINGS, repeat=3):
        try:
            add_all(job_dir, names)
            found = None
        except UsageError as error:
            found = str(error).splitlines()[0]
        assert found == first_clash(job_dir, names), names


def lines_run_for(job_dir, names):
    """How many lines of `job_inputs` it takes to add these and to list what is sent."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += event == "line"
        return trace if frame.f_code.co_filename == job_inputs.__file__ else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        assert len(add_all(job_dir, names).sources) == len(names)
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize("folder", [".", "data", "../other"])
def test_work_grows_linearly_with_the_inputs(job_dir, folder):
    names = [f"{folder}/in-{number}" for number in range(400)]
    for name in names:
        (job_dir / name).touch()
    assert 0 < lines_run_for(job_dir, names) <= 4 * lines_run_for(job_dir, names[:100])


def test_a_very_deep_folder_is_refused_in_words(job_dir):
    job_dir.joinpath(*"d" * 600).mkdir(parents=True)
    with pytest.raises(UsageError, match="it has folders more than 300 deep"):
        add_all(job_dir, ["d"])


def test_a_pattern_sends_what_it_matches_unless_a_file_has_that_very_name(job_dir):
    assert add_all(job_dir, ["data/*", "../other/[b]"]).sources == [
        "data/a", "data/b", f"{job_dir.parent}/other/b",
    ]  # fmt: skip
    (job_dir / "?").touch()
    assert add_all(job_dir, ["?"]).sources == ["?"]
    with pytest.raises(UsageError, match=r"nothing matches the input \*.dat"):
        add_all(job_dir, ["*.dat"])
