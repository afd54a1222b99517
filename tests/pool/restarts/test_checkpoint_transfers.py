"""A checkpoint crosses the network once in each direction, even if it is held up on the way."""

import hashlib

from support.jobs.common import FAST, script
from support.jobs.diaries import recorded, wait_for_record

SAVE_OR_SHOW = """[ -e state ] && exec sha256sum state
head -c {megabytes}M /dev/urandom >state; sleep 1; touch ready; sleep 999"""
READ_AT = """
import os, sys, zipimport
read = zipimport.zipimporter("code.zip").get_data
exec(read("loader.py"))
install(read)
from condor_mpi.chirp import client, wire
chirp = client.Chirp(wire.Connection.from_config(os.environ["_CONDOR_CHIRP_CONFIG"]).exchange)
for offset in sys.argv[1:]:
    file = chirp.open("sparse", "r")
    file.seek(int(offset))
    print(file.read(12).decode())
    file.close()
"""


def held_with_a_checkpoint(pool, job_dir, megabytes):
    lines = script(job_dir, SAVE_OR_SHOW.format(megabytes=megabytes))
    options = ["-n", 1, "--checkpoint", "state"]
    where = {"nodes": 1, "requirements": 'Machine == "ep1"'}
    job = pool.submit(job_dir, mpi=FAST, options=options, **where, **lines)
    job.wait_until(lambda: (job.sandbox(0) / "ready").exists())
    job.hold()
    wait_for_record(job, "ended")
    return job


def test_a_checkpoint_is_not_sent_again_as_output(pool):
    """The disk has room for only one copy."""
    job_dir = pool.small_disk(16).job_dir
    job = held_with_a_checkpoint(pool, job_dir, 10)
    assert recorded(job, "delivered")[0]["missing"] == []
    saved = hashlib.sha256((job_dir / "state").read_bytes()).hexdigest()
    assert pool.as_user("sh", "-c", "echo edit >state", cwd=job_dir, check=False).returncode
    job.release()
    result = job.wait()
    assert (result.exit_code, result.stdout) == (0, f"{saved}  state\n")
    assert sorted(path.name for path in job_dir.glob("*state*")) == ["state"]
    assert (job_dir / "state").stat().st_mode & 0o200


def test_a_removed_jobs_checkpoint_file_is_a_new_jobs_input_and_is_writable_after_clean(
    pool, job_dir
):
    job = held_with_a_checkpoint(pool, job_dir, 1)
    job.remove()
    job.wait()
    pool.as_user("ln", "state", "same", cwd=job_dir)
    words = "submit", "-N", 1, "--per-node", "--checkpoint", "state", "-i", "state", "--wait"
    pool.cli(*words, "sh", "-c", "echo more >>state", cwd=job_dir)
    assert (job_dir / "state").read_bytes() == (job_dir / "same").read_bytes() + b"more\n"
    assert not (job_dir / "same").stat().st_mode & 0o200
    pool.cli("clean", "--undelivered", "--replaced", cwd=job_dir)
    assert (job_dir / "same").stat().st_mode & 0o200


def test_a_restore_goes_on_from_where_it_broke(pool, job_dir):
    disk = pool.small_scratch("ep1", 100)
    job = held_with_a_checkpoint(pool, job_dir, 40)
    job.wait_until(lambda: not job.processes() and not list(disk.job_dir.glob("dir_*")))
    saved = hashlib.sha256((job_dir / "state").read_bytes()).hexdigest()
    with disk.full(leave=20 << 20):
        job.release()
        assert "No space left on device" in wait_for_record(job, "waiting")["why"]
        [part] = job.sandbox(0).glob(".condor-mpi-tmp.*/checkpoint/*")
        with open(part, "rb") as begun:
            assert part.stat().st_size > 10 << 20
            disk.free()
            result = job.wait()
            assert hashlib.sha256(begun.read()).hexdigest() == saved
    assert (result.exit_code, result.stdout) == (0, f"{saved}  state\n")


def test_a_download_can_resume_beyond_chirps_32_bits(pool, job_dir):
    offsets = [2**31 - 20, 2**31 + 5, 2**32 + 5, 5 * 2**30]
    with open(job_dir / "sparse", "wb") as file:
        for offset in offsets:
            file.seek(offset)
            file.write(b"%12d" % offset)
    (job_dir / "seek.py").write_text(READ_AT)
    pool.cli("wrapper", "-o", "code.zip", cwd=job_dir)
    job = pool.submit(
        job_dir,
        ["seek.py", *offsets],
        nodes=1,
        executable="/usr/bin/python3",
        transfer_executable=False,
        transfer_input_files=["seek.py", "code.zip"],
    )
    assert job.wait().stdout.split() == [str(offset) for offset in offsets]
