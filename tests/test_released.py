"""What a release has promised, or has stored for its users, still holds."""

import json
import shutil
from pathlib import Path

import pytest
from support import interface

import condor_mpi
from condor_mpi import cli
from condor_mpi.access.study.folder import StudyFolder
from condor_mpi.model.files.ledger import Ledger
from condor_mpi.model.files.lines import decode_lines
from condor_mpi.model.files.manifest import decode_manifest, manifest_digest
from condor_mpi.model.groups.gather_log import GatherLog

RELEASED = Path(__file__).with_name("released")
FORMATS = sorted(RELEASED.glob("format-*"))
each_format = pytest.mark.parametrize("stored", FORMATS, ids=[path.name for path in FORMATS])


def _holds(now, then):
    """Fields may have been added."""
    if isinstance(then, dict):
        return all(_holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(_holds, now, then))
    return now == then


def test_no_public_name_argument_or_flag_has_gone():
    promised = (RELEASED / "interface.txt").read_text().splitlines()
    assert set(promised) - set(interface.items()) == set()


@each_format
def test_a_stored_record_gives_the_same_report_and_output(stored, capsys):
    assert cli.main(["report", str(stored / "record"), "--json"]) == 0
    then = json.loads((stored / "report.json").read_text())
    assert _holds(json.loads(capsys.readouterr().out), then)
    pieces = condor_mpi.Job(stored / "record").logs(node=1)
    assert sorted(piece.data for piece in pieces) == [b"hello 1\n", b"singular\n"]


@each_format
def test_a_new_wrapper_accepts_the_checkpoint_and_the_result_of_an_old_one(stored):
    ledger = Ledger(decode_lines((stored / "ledger").read_bytes()), completions=0)
    for line, manifest in (
        (ledger.all("checkpoint")[0], "checkpoints/1/manifest.json"),
        ([ledger.final, *ledger.all("staged")][-1], "attempt-1.manifest.json"),
    ):
        entries = decode_manifest((stored / "record" / manifest).read_bytes())
        assert manifest_digest(entries) == line["digest"]


@each_format
def test_a_stored_kept_copy_can_be_recovered(stored, tmp_path):
    assert cli.main(["kept", str(stored / "kept"), "--recover", "1.0", "--to", str(tmp_path)]) == 0
    assert (tmp_path / "attempt-1/node-1/result").read_text() == "r0\n"


def test_a_stored_plan_gives_the_same_tasks():
    plan = StudyFolder(RELEASED / "format-2").load()
    assert (plan.command, plan.values, plan.rounds) == (["echo", "{}"], ["300", "350"], [[0, 1]])


def test_a_stored_group_has_the_same_end():
    log = GatherLog(2)
    log.take(decode_lines((RELEASED / "format-2/gathering").read_bytes()))
    assert (len(log.tries), log.ending.exit_code) == (1, 3)


def test_a_stored_recovery_still_keeps_an_earlier_attempt_from_replacing_a_later(
    tmp_path, monkeypatch
):
    """Attempt 2 wrote `a` through a link that has changed since, and `b` came from a rescue."""
    shutil.copytree(RELEASED / "format-2/recovered", tmp_path / ".condor-mpi/run-1")
    (tmp_path / "link").symlink_to("elsewhere")
    for name in "ab":
        (tmp_path / name).write_text("attempt 2")
    monkeypatch.chdir(tmp_path)
    assert cli.main(["recover", "run-1"]) == 0
    texts = [(tmp_path / name).read_text() for name in "abc"]
    assert texts == ["attempt 2", "attempt 2", "attempt 1"]


def test_a_stored_manifest_names_the_link_that_a_file_went_through():
    stored = (RELEASED / "format-2/recovered/attempt-2.manifest.json").read_bytes()
    assert [(entry.name, entry.through) for entry in decode_manifest(stored)] == [("a", "link")]
