"""The conventions that every command keeps."""

import pytest

from condor_mpi.cli import command_sources, main


def takes_job(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    return "JOB" in capsys.readouterr().out.partition("\n\n")[0] and command != "kept"


def one_line(done, code=125):
    assert (done.returncode, done.stdout) == (code, "")
    assert done.stderr.startswith("condor-mpi: ") and done.stderr.count("\n") == 1
    return done.stderr


def test_unknown_job_and_unreachable_schedd_give_one_line(pool, job_dir, capsys):
    more = {"signal": ["USR1"], "get": ["x"], "put": ["/etc/hosts"]}
    nowhere = {"CONDOR_CONFIG": "ONLY_ENV", "_CONDOR_COLLECTOR_HOST": "127.0.0.1:1"}
    about_jobs = [command for command in command_sources() if takes_job(command, capsys)]
    assert {"wait", "rm"} <= set(about_jobs)
    for command in about_jobs:
        words = [command, "9999", *more.get(command, [])]
        assert "9999" in one_line(pool.cli(*words, cwd=job_dir, check=False))
        assert "schedd" in one_line(pool.cli(*words, cwd=job_dir, check=False, env=nowhere))
    submit = pool.cli("submit", "-N", 1, "true", cwd=job_dir, check=False, env=nowhere)
    assert "cannot be reached" in one_line(submit)
