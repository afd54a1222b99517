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
