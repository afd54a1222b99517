"""Ranks, threads, cores and GPUs are laid out as asked, whatever the MPI."""

from hypothesis import given
from hypothesis import strategies as st

from condor_mpi.model.errors import UsageError
from condor_mpi.model.launch.layout import plan_layout
from condor_mpi.model.options import RunOptions
from condor_mpi.process.cores import share_out


def test_per_node_copies_are_described_with_their_slots_threads():
    assert plan_layout([4, 4], RunOptions(per_node=True)).describe().endswith("4 threads each")


_COUNT = st.none() | st.integers(1, 12)


@given(st.lists(st.integers(1, 16), min_size=1, max_size=6), _COUNT, _COUNT, _COUNT, st.booleans())
def test_any_layout_is_as_asked_and_fits_or_is_refused(cpus, ranks, per_node, threads, over):
    options = RunOptions(
        ranks=ranks, ranks_per_node=per_node, threads_per_rank=threads, oversubscribe=over
    )
    try:
        layout = plan_layout(cpus, options)
    except UsageError:
        assert not over or ranks > per_node * len(cpus)
        return
    assert layout.size == (ranks or layout.size)
    assert layout.counts[0] >= 1
    assert max(layout.counts) <= (per_node or layout.size)
    assert over or all(n * layout.threads <= most for n, most in zip(layout.counts, cpus))


@given(st.integers(1, 16), st.integers(1, 8), st.integers(1, 4))
def test_bound_ranks_never_share_a_cpu(cores, ranks, threads):
    shares = share_out([[core, core + cores] for core in range(cores)], ranks, threads)
    taken = [cpu for share in shares for cpu in share]
    assert len(taken) == len(set(taken))
    assert all(len(share) >= threads for share in shares) == (ranks * threads <= 2 * cores)
