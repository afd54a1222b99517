"""A node has one kept copy for each attempt, so that a restart cannot pick a half-made one."""

from types import SimpleNamespace

from condor_mpi.model.files.manifest import FILE, Entry
from condor_mpi.node.files.keeper import Keeper


def test_a_node_that_loses_node_0_after_listing_makes_no_second_copy(tmp_path):
    (place := tmp_path / "place").mkdir()
    (tmp_path / "r").write_text("1")
    site = SimpleNamespace(workdir=str(tmp_path), global_id="ap#1.0#1", node=1, nodes=2)
    site.encrypted = False
    keeper, entries = Keeper(site, str(place), 1), [Entry("r", "r", FILE, 1, 0o644, 0, 1)]
    first, _ = keeper.keep(entries)
    assert keeper.keep(entries) == ("", "")
    assert [str(path) for path in place.glob("*/files/r")] == [f"{first}/files/r"]
