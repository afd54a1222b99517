"""A script's node takes over a merged file, also while HTCondor writes that anew."""

import pytest

from condor_mpi.batch.htcondor.script import ScriptCall
from condor_mpi.model.files.manifest import FILE, Entry
from condor_mpi.transfer.local_files import LocalFiles


@pytest.mark.parametrize("sizes", [[10, 0, 10], [3] * 6 + [10]], ids=["shrinks", "grows"])
def test_the_whole_file_arrives(tmp_path, sizes):
    class Rewritten(LocalFiles):
        def _advance(self):
            if sizes:
                (tmp_path / "job/log").write_bytes(b"0123456789"[: sizes.pop(0)])

        def stat(self, path):
            self._advance()
            return super().stat(path)

        def open(self, *words):
            self._advance()
            return super().open(*words)

    for name in ("job", "node"):
        (tmp_path / name).mkdir()
    (tmp_path / "node/log").write_bytes(b"part")
    call = ScriptCall(str(tmp_path / "node"), str(tmp_path / "node"))
    entries = [Entry("log", "log", FILE, 4, 0o644, 0, 0)]
    call.catch_up(Rewritten(str(tmp_path / "job")), entries, None, {"log": 10})
    assert (tmp_path / "node/log").read_bytes() == b"0123456789"
