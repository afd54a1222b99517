"""`recover` and `clean`, on records of jobs that no queue knows."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.ended_attempts import attempt, end
from support.sandboxes import Sandboxes, contents, write

from condor_mpi.cli import main
from condor_mpi.transfer.commit.job_directory import JobDirectory


@pytest.fixture(autouse=True)
def in_the_jobs_directory(tmp_path, monkeypatch):
    write(tmp_path / "job", state=b"0")
    monkeypatch.chdir(tmp_path / "job")


def test_recover_places_what_waits_and_keeps_what_it_replaces(tmp_path, capsys):
    job = attempt(tmp_path, "signalled", state=b"1")
    for command in ("why", "report"):
        assert main([command, "run-1"]) == 0
        said = capsys.readouterr().out
        assert "1 file" in said and "state" in said and "condor-mpi recover" in said
    assert main(["recover", "run-1"]) == 0
    assert capsys.readouterr().out == "state\n"
    assert (contents(job.job_dir), job.replaced) == ({"state": b"1"}, {"state": b"0"})
    assert main(["recover", "run-1"]) == main(["why", "run-1"]) == 0
    said = capsys.readouterr()
    assert "no file of job run-1 is waiting" in said.err and "recover" not in said.out


def test_recover_notes_that_a_changed_input_is_the_programs_work(tmp_path):
    job = attempt(tmp_path, "signalled", state=b"1")
    manifest = job.job_dir / job.paths.manifest(1)  # as it is before the upload
    manifest.write_text(manifest.read_text().replace(hashlib.sha256(b"1").hexdigest(), ""))
    assert main(["recover", "run-1"]) == 0
    change = ">".join(hashlib.sha256(data).hexdigest() for data in (b"0", b"1"))
    assert JobDirectory(job.files, job.paths).written([""]) == {change}


def test_recover_never_replaces_what_a_later_attempt_delivered(tmp_path):
    write(tmp_path / "job", other=b"0")
    attempt(tmp_path, "signalled", state=b"1", other=b"1")
    job = attempt(tmp_path, "finished", number=2, state=b"2")
    write(job.job_dir, state=b"edited")
    assert main(["recover", "run-1"]) == 0
    assert contents(job.job_dir) == {"state": b"edited", "other": b"1"}


def test_recover_merges_parts_and_takes_in_rescued_files_from_a_renamed_record(tmp_path):
    job = Sandboxes(tmp_path, 2, ["state"], "run-1")
    for node, text in zip(job.nodes, (b"0a", b"0b")):
        write(node, state=text)
    job.stage()
    end(job, "lost")
    write(job.record / "rescued/attempt-1", **{"node-1/state": b"0b", "node-2/out/r": b"r"})
    record = job.record.rename(f"{job.record}.before-1")
    assert main(["recover", str(record)]) == 0
    assert contents(job.job_dir) == {"state": b"0ab", "out/r": b"r"}


@pytest.mark.parametrize("is_rescued", [False, True])
def test_recover_writes_through_links_and_spares_read_only_files(tmp_path, capsys, is_rescued):
    job, new = Sandboxes(tmp_path, job="run-1"), dict.fromkeys(("link", "locked", "null"), b"new")
    write(job.record / "rescued/attempt-1/node-0" if is_rescued else job.nodes[0], **new)
    job.stage()
    end(job, "lost")
    write(job.job_dir, target=b"old", locked=b"old")
    (job.job_dir / "locked").chmod(0o444)
    for name, target in (("link", "target"), ("null", os.devnull)):
        (job.job_dir / name).symlink_to(target)
    assert main(["recover", "run-1"]) == 0
    assert capsys.readouterr().out == "locked.node-0\ntarget\n"
    texts = [(job.job_dir / name).read_bytes() for name in ("target", "locked", "locked.node-0")]
    assert (texts, job.replaced) == ([b"new", b"old", b"new"], {"target": b"old"})
    assert (job.job_dir / "link").is_symlink() and (job.job_dir / "null").is_symlink()
    assert main(["recover", "run-1"]) == 0
    assert "no file of job run-1 is waiting" in capsys.readouterr().err


def test_recover_steps_aside_for_what_has_taken_a_folders_name(tmp_path, capsys):
    job = Sandboxes(tmp_path, job="run-1")
    names = ("res/gone/a", "res/file/deep/b", "latest/new/c", "run/new/c", "to-folder")
    write(job.nodes[0], **{name: name.encode() for name in names})
    os.utime(job.nodes[0] / "run/new/c", (9, 9))
    job.stage()
    end(job, "lost")
    write(job.job_dir, **{"res/file": b"old", "run/other": b"old"})
    for name, target in (("res/gone", "nowhere"), ("latest", "run"), ("to-folder", "run")):
        (job.job_dir / name).symlink_to(target)
    before = contents(job.job_dir)
    assert main(["recover", "run-1"]) == 125
    said = capsys.readouterr().err
    assert "res/gone is a link that leads to no folder, to-folder is a link to a folder" in said
    assert "res/file is taken by a file" in said
    arrived = ("res/file.node-0/deep/b", "run/new/c", "run/new/c.node-0")
    assert contents(job.job_dir) == {**before, **dict(zip(arrived, map(str.encode, names[1:])))}
    (job.job_dir / "res/nowhere").mkdir()
    (job.job_dir / "to-folder").unlink()
    assert main(["recover", "run-1"]) == 0
    for name in ("res/gone/a", "to-folder"):
        assert (job.job_dir / name).read_text() == name
    assert main(["recover", "run-1"]) == 0
    assert "no file of job run-1 is waiting" in capsys.readouterr().err


def test_recover_moves_no_folder_whole_in_which_a_file_has_lost_its_name(tmp_path):
    job = Sandboxes(tmp_path, job="run-1")
    write(job.nodes[0], link=b"later", **{"new/r": b"earlier"})
    os.utime(job.nodes[0] / "new/r", (9, 9))
    job.stage()
    end(job, "lost")
    (job.job_dir / "link").symlink_to("new/r")
    assert main(["recover", "run-1"]) == 0
    assert contents(job.job_dir / "new") == {"r": b"later", "r.node-0": b"earlier"}


def test_recover_follows_a_link_to_a_folder_that_has_moved_meanwhile(tmp_path):
    job = Sandboxes(tmp_path, job="run-1")
    write(job.job_dir, **{"small/r": b"old"})
    (job.job_dir / "results").symlink_to("small")
    write(job.nodes[0], **{"results/r": b"new"})
    job.stage()
    end(job, "lost")
    (job.job_dir / "small").rename(job.job_dir / "large")
    (job.job_dir / "results").unlink()
    (job.job_dir / "results").symlink_to("large")
    assert main(["recover", "run-1"]) == 0
    assert contents(job.job_dir) == {"state": b"0", "results": "large", "large/r": b"new"}


def test_recover_names_the_files_that_never_arrived(tmp_path, capsys):
    job = Sandboxes(tmp_path, job="run-1")
    write(job.nodes[0], **{"out/a": b"a", "out/b": b"b"})
    job.stage()
    end(job, "signalled")
    manifest = json.loads((path := job.record / "attempt-1.manifest.json").read_text())
    for entry in manifest["entries"]:
        entry["arrived"] = False
    path.write_text(json.dumps(manifest))
    staged = job.record / "staged/attempt-1/out"
    (staged / "b").rename(staged / ".part-run-1-7")
    assert main(["recover", "run-1"]) == 125
    said = capsys.readouterr().err
    assert "never reached the access point: out/b" in said and "`condor-mpi kept` on" in said
    assert contents(job.job_dir) == {"state": b"0", "out/a": b"a"}
    write(job.job_dir, **{"out/a": b"edited"})
    assert main(["recover", "run-1"]) == 125
    assert "never reached the access point: out/b." in capsys.readouterr().err
    for flags, stays in (([], True), (["--undelivered"], False)):
        assert main(["clean", *flags]) == 0
        assert (job.record / "attempt-1.manifest.json").exists() == stays


@pytest.mark.parametrize(
    "damage", [b"", b"[" * 100_000, b'{"format": 2, "entries": [{"kind": 1}]}']
)
def test_staged_files_are_found_even_if_the_manifest_is_damaged(tmp_path, damage, capsys):
    job = attempt(tmp_path, "signalled", state=b"1")
    (job.record / "attempt-1.manifest.json").write_bytes(damage)
    assert main(["recover", "run-1"]) == 125
    assert "missing or damaged, so its result may not be whole" in capsys.readouterr().err
    assert contents(job.job_dir) == {"state": b"1"}


def test_without_a_manifest_a_file_that_was_cut_short_gets_no_name(tmp_path, capsys):
    job = Sandboxes(tmp_path, job="run-1")
    write(job.nodes[0], **{"out/a": b"a", "out/b": b"whole"})
    job.stage()
    end(job, "signalled")
    (job.record / "attempt-1.manifest.json").unlink()
    (half := job.record / "staged/attempt-1/out/b").write_bytes(b"wh")
    os.utime(half, ns=(0, 1_700_000_000_004_000_000))
    assert main(["recover", "run-1"]) == 125
    assert "never reached the access point: out/b" in capsys.readouterr().err
    assert contents(job.job_dir) == {"state": b"0", "out/a": b"a"}
    assert half.read_bytes() == b"wh"


def test_clean_removes_results_only_when_asked_by_flag_or_by_name(tmp_path, capsys):
    write(tmp_path / "job", a=b"older", b=b"older")
    plain = attempt(tmp_path, "finished", "run-1", new=b"1")
    replacing = attempt(tmp_path, "finished", "run-2", a=b"2", b=b"2")
    waiting = attempt(tmp_path, "signalled", "run-3", state=b"3")
    before = contents(plain.job_dir)
    assert main(["clean", "--dry-run", "--replaced", "--undelivered"]) == 0
    assert plain.record.exists()
    for names in ([], ["run-2", "run-3"]):
        assert main(["clean", *names]) == 0
    assert "kept: --replaced removes them" in capsys.readouterr().out
    assert not plain.record.exists()
    assert main(["clean", ".condor-mpi/run-2/replaced/a"]) == 0
    assert replacing.replaced == {"b": b"older"}
    assert main(["clean", "--replaced"]) == 0
    assert not replacing.record.exists()
    assert contents(waiting.record / "staged") == {"attempt-1/state": b"3"}
    assert main(["clean", "--undelivered", "run-3"]) == 0
    assert list((plain.job_dir / ".condor-mpi").iterdir()) == []
    assert contents(plain.job_dir) == before


def test_clean_removes_the_empty_folders_of_a_killed_node(tmp_path):
    (tmp_path / "job/_condor_mpi").mkdir(0o111)
    write(tmp_path / "job", **{".condor-mpi-node/mounted/mine": b"1"})
    assert main(["clean"]) == 0
    assert sorted(os.listdir()) == [".condor-mpi-node", "state"]


def test_clean_leaves_a_running_job_and_anything_outside_the_records_alone(tmp_path, capsys):
    job = attempt(tmp_path, "finished", new=b"1")
    events = job.record / "events.jsonl"
    events.write_bytes(events.read_bytes().splitlines(keepends=True)[0])
    (job.job_dir / "no-spool").mkdir()
    (job.record / "out").symlink_to(job.job_dir)
    assert main(["clean", "--replaced", "--undelivered"]) == 0
    assert "the job has not ended" in capsys.readouterr().out
    assert main(["recover", "run-1"]) == main(["clean", "state"]) == 125
    assert main(["clean", ".condor-mpi/run-1/out/state"]) == 125
    main(["clean", str(events)])
    assert events.exists() and (job.job_dir / "state").exists()


def test_a_small_file_that_was_cut_short_is_finished_or_gets_no_name(tmp_path):
    job = Sandboxes(tmp_path, job="run-1")
    write(job.nodes[0], **{"out/half": b"whole", "out/late": b"late"})
    os.utime(job.nodes[0] / "out/late", (1000, 1000))
    job.stage()
    end(job, "signalled")
    os.truncate(job.record / "staged/attempt-1/out/half", 2)
    os.utime(job.record / "staged/attempt-1/out/late")
    main(["recover", "run-1"])
    assert contents(job.job_dir) == {"state": b"0", "out/late": b"late"}
    assert (job.job_dir / "out/late").stat().st_mtime == 1000


def test_two_recoveries_at_once_place_every_file(tmp_path):
    names = [f"f{number}" for number in range(400)]
    write(tmp_path / "job", **dict.fromkeys(names, b"old"))
    job = attempt(tmp_path, "signalled", **dict.fromkeys(names, b"new"))
    with ThreadPoolExecutor(2) as both:
        assert list(both.map(main, [["recover", "run-1"]] * 2)) == [0, 0]
    assert contents(job.job_dir) == {"state": b"0", **dict.fromkeys(names, b"new")}
    assert job.replaced == dict.fromkeys(names, b"old")
