"""What a waiting worker asks of the access point, which serves all workers alone."""

import pytest

from condor_mpi.batch.site import Site
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files.paths import SpoolPaths
from condor_mpi.model.options import RunOptions
from condor_mpi.node.net import rendezvous
from condor_mpi.transfer.local_files import LocalFiles


class Waiting(Site):
    """A worker on a clock of its own, which counts its looks at the spool and at the job's log."""

    token = "1"

    def __init__(self, folder, node, nodes, ended):
        self.node, self.nodes, self._ended = node, nodes, ended
        self.job_dir, self.spool = self, SpoolPaths(str(folder / "spool"))
        self._real = LocalFiles(str(folder))
        self.calls = self.log_reads = self.time = 0

    def __getattr__(self, name):
        self.calls += 1
        return getattr(self._real, name)

    def ended_nodes(self):
        self.log_reads += 1
        return self._ended

    def monotonic(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds


@pytest.fixture
def wait(tmp_path, monkeypatch):
    def wait(node, nodes, said, ended=None):
        monkeypatch.setattr(rendezvous, "time", site := Waiting(tmp_path, node, nodes, ended or {}))
        monkeypatch.setattr(rendezvous, "threads", site)
        with pytest.raises(CondorMpiError, match=said):
            rendezvous.join(site, RunOptions(rendezvous_timeout=60))
        return site

    return wait


def test_all_workers_together_ask_no_more_in_a_larger_job(wait):
    large, huge = (wait(3, nodes, "node 0 has not started").calls * nodes for nodes in (512, 4096))
    assert huge < 1.5 * large


def test_only_a_few_read_the_log_and_they_tell_the_rest_that_node_0_has_ended(wait):
    ended = {0: "Abnormal termination"}
    assert wait(4, 64, "node 0 has not started", ended).log_reads == 0
    assert wait(63, 64, "on node 0, .*Abnormal termination", ended).log_reads == 1
    assert wait(4, 64, "on node 0, .*Abnormal termination", ended).log_reads == 0


@pytest.mark.parametrize("node", range(1, 8))
def test_in_a_small_job_each_worker_reads_it_as_the_rest_may_share_node_0s_fault(wait, node):
    assert wait(node, 8, "on node 0, .*killed", {0: "killed"}).log_reads == 1
