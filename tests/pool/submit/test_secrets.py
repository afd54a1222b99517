"""A variable's value and a private setup script reach the ranks, and no other user."""

import os
import zipfile


def readable_by_others(folder):
    """All that another user can read below `folder`, with archives unpacked."""
    found = b""
    for path in folder.rglob("*"):
        if path.is_file() and path.stat().st_mode & 0o044:
            found += path.read_bytes()
            if zipfile.is_zipfile(path):
                found += zipfile.ZipFile(path).read("settings.json")
    return found


def private_script(path, text="export KEY=hush-of-script\n"):
    path.write_text(text)
    path.chmod(0o600)


def test_submit_leaves_no_secret_where_others_can_read_it(pool, job_dir):
    private_script(job_dir / "keys.sh")
    words = ["-N", 2, "--per-node", "--setup", "keys.sh", "-x", "TOKEN", "-x", "PIN=hush-typed"]
    words += ["sh", "-c", "echo ${#TOKEN} ${#PIN} ${#KEY}"]
    where = {"cwd": job_dir, "env": {"TOKEN": "hush-exported"}}
    pool.cli("submit", "--dry-run", *words, **where)
    job = pool.job(pool.cli("submit", *words, **where).stdout.strip(), job_dir)
    assert job.wait().stdout == "13 10 14\n" * 2
    public = readable_by_others(job_dir)
    assert b"hush" not in public and b'"env": ["TOKEN", "PIN"]' in public
    assert "hush" not in pool.as_user("condor_history", "-l", job.id).stdout


def test_colleagues_submit_the_same_job_from_one_directory(pool, job_dir):
    for folder in (job_dir, job_dir / ".condor-mpi", job_dir / ".condor-mpi/files"):
        folder.mkdir(exist_ok=True)
        folder.chmod(0o777)
    for user in ("submitter", "colleague"):
        done = pool.cli("submit", "-N", 2, "--per-node", "true", cwd=job_dir, user=user)
        assert pool.job(done.stdout.strip(), job_dir).wait().exit_code == 0


def test_a_wrapper_is_for_sharing_unless_it_holds_a_secret(pool, job_dir):
    private_script(job_dir / "keys.sh")
    (job_dir / "closed").mkdir(0o700)
    for name in ("open.sh", "closed/open.sh"):
        (job_dir / name).write_text("true\n")

    def made_with(*options):
        site = {"_CONDOR_CONDOR_MPI_OPTIONS": "-x OF_SITE=1"}
        said = pool.cli("wrapper", *options, "-o", "wrapper", cwd=job_dir, env=site).stderr
        return os.stat(job_dir / "wrapper").st_mode & 0o777, "only you can read" in said

    assert made_with("--setup", "open.sh", "-x", "NAME") == (0o755, False)
    assert made_with("--setup", "keys.sh") == (0o700, True)
    assert made_with("--setup", "closed/open.sh") == (0o700, True)
    assert made_with("-x", "PIN=hush") == (0o700, True)
    shown = pool.as_user("./wrapper", "--help", cwd=job_dir).stdout
    assert "PIN=..." in shown and "hush" not in shown
    assert b"hush" not in (job_dir / "wrapper").read_bytes().partition(b"PK\3\4")[0]


def test_a_syntax_error_does_not_quote_the_setup_script(pool, job_dir):
    private_script(job_dir / "keys.sh", "export KEY=hush )\n")
    done = pool.cli("submit", "-N", 1, "--per-node", "--setup", "keys.sh", "true", cwd=job_dir)
    job = pool.job(done.stdout.strip(), job_dir)
    assert "keys.sh: line 1: syntax error" in job.wait().stderr
    assert b"hush" not in readable_by_others(job_dir)
    assert "hush" not in job.attribute("CondorMpiReason")
