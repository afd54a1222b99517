"""Whether a node's checkpoint files can be trusted after its ranks were stopped."""

import os
import signal
import time
from types import SimpleNamespace

import pytest

from condor_mpi.model.options import RunOptions
from condor_mpi.node.ranks.checkpoint_watch import CheckpointWatch
from condor_mpi.transfer.scan import Folder


def rank(status, killed=False):
    told = {"told_to_stop": signal.SIGTERM, "killed": killed}
    return SimpleNamespace(number=3, status=status, proxy=SimpleNamespace(abort_code=None), **told)


@pytest.fixture
def watch(tmp_path):
    (tmp_path / "state").write_text("1")
    found = CheckpointWatch(Folder(str(tmp_path), 0, (), True), RunOptions(checkpoint=("state",)))
    found.stopping_since = time.time() - 60
    return found


def test_files_are_saved_only_if_a_rank_that_left_by_itself_changed_them(watch, tmp_path):
    assert watch.saved([rank(0)]) and not watch.saved([rank(-signal.SIGKILL, killed=True)])
    os.utime(tmp_path / "state", (0, 0))
    watch.stopping_since = time.time() + 60
    assert not watch.saved([rank(0)])


def test_files_are_torn_if_a_rank_died_of_a_signal_while_they_were_being_written(watch):
    assert watch.torn([rank(0), rank(-signal.SIGTERM)]) == ""
    assert watch.torn([rank(-signal.SIGSEGV)]) == "rank 3 was killed by SIGSEGV"
    watch.writing[signal.SIGTERM] = "state was open"
    assert watch.torn([rank(0)]) == ""
    assert watch.torn([rank(-signal.SIGTERM)]).endswith("SIGTERM while state was open")
