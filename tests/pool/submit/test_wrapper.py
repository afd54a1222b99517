"""The generated file works on the Pythons of the test hosts."""

import zipfile

import pytest
from support.jobs.common import IMPORT_ALL


@pytest.mark.parametrize(("host", "versions"), [("ep1", [9]), ("ep2", range(14, 99))])
def test_every_packed_module_imports_on_the_oldest_and_newest_python(pool, job_dir, host, versions):
    wrapper = pool.shared_dir() / "wrapper"
    pool.cli("wrapper", "-o", wrapper, cwd=job_dir)
    done = pool.on(host, "python3", "-I", "-S", "-c", IMPORT_ALL, wrapper, pool.shared_dir())
    assert int(done.stdout.split()[0]) in versions
    assert b"watch_loop" in zipfile.ZipFile(wrapper).read("sources.json")


def test_a_program_may_write_over_the_wrapper(pool, job_dir):
    command = ["--per-node", "sh", "-c", "echo result >wrapper; mkdir d; cd d; touch $(seq 200)"]
    result = pool.submit(job_dir, command, nodes=2).wait()
    assert (result.exit_code, len(list(job_dir.glob("d/*")))) == (0, 200), result.stderr
    assert (job_dir / "wrapper").read_text() == "result\n"


@pytest.mark.parametrize("options", ["nounset", "allexport:errexit"])
def test_the_users_shell_options_and_tools_do_not_change_the_start(pool, job_dir, options):
    pool.cli("wrapper", "-o", "wrapper", cwd=job_dir)
    (job_dir / "od").write_text("#!/bin/sh\necho mine\n")
    (job_dir / "od").chmod(0o755)
    given = {"PATH": f"{job_dir}:/usr/bin", "SHELLOPTS": options, "LONG": "x" * 50_000}
    said = pool.as_user("bash", "wrapper", "--per-node", "env", cwd=job_dir, env=given).stdout
    assert {f"{name}={value}" for name, value in given.items()} <= set(said.splitlines())
