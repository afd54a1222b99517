"""A script's mpirun line is understood in the spelling of each MPI."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_mpi.model.commands.mpirun_line import MpirunLine
from condor_mpi.model.errors import UsageError


@pytest.mark.parametrize(
    ("words", "ranks", "per_node", "passed"),
    [
        ("-np 4 --hostfile h --bind-to core a -n 9", [4], None, []),
        ("--map-by ppr:2:node --mca btl self,tcp a", [None], 2, ["--mca", "btl", "self,tcp"]),
        ("--np=2 -verbose a : -n 3 b", [2, 3], None, ["-verbose"]),
    ],
)
def test_each_mpis_spelling_is_understood(words, ranks, per_node, passed):
    line = MpirunLine(words.split(), {})
    assert [segment.ranks for segment in line.segments] == ranks
    assert (line.per_node, line.passed) == (per_node, passed)


def test_an_options_value_is_never_taken_for_the_program():
    words = ["-gwdir", "d", "--cpu-set", "0,1", "-n", "1", "a", ":", "-n", "1", "b"]
    segments = MpirunLine(words, {}).segments
    assert [(one.argv, one.folder) for one in segments] == [(["a"], "d"), (["b"], "d")]
    with pytest.raises(UsageError, match="--stdin is not supported"):
        MpirunLine(["--stdin", "all", "a"], {})


@given(st.lists(st.sampled_from(["-n", "2", ":", "-x", "A=b", "--mca", "--", "a", "-env", ""])))
def test_any_mpirun_line_is_read_or_refused(words):
    try:
        line = MpirunLine(words, {})
    except UsageError:
        return
    assert all(segment.argv and set(segment.argv) <= set(words) for segment in line.segments)


@pytest.mark.parametrize("option", ["-f", "-hostfile", "--machinefile", "-H", "-rf"])
def test_a_host_list_is_dropped_with_its_value(option):
    line = MpirunLine([option, "hosts", "-n", "2", "solver"], {})
    assert (line.passed, line.segments[0].argv) == ([], ["solver"])
