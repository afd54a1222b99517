"""The guides' `sh` and `python` blocks run, in order, on a real pool."""

import re
import shutil

import pytest
from support import MPIS
from support.software.cache import CLONE

from condor_mpi.access.doctor.checks import dedicated_configuration

OLD = "universe = parallel\nexecutable = openmpiscript\narguments = solver\nmachine_count = 2\n"


def text(page):
    return (CLONE / "docs" / page).read_text()


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text(page))


@pytest.fixture
def project(job_dir):
    shutil.copy(MPIS["debian-openmpi"].build("tests/support/programs/hello.c"), job_dir / "solver")
    for name in ("in.dat", "input.dat", "env.sh"):
        (job_dir / name).touch()
    (job_dir / "old.sub").write_text(
        f"{OLD}transfer_input_files = solver\noutput = old.out\nqueue\n"
    )
    return job_dir


def test_the_tutorial_prints_what_it_shows(pool, job_dir):
    script = "".join(["exec 2>&1\n", *blocks("tutorial.md", "sh")])
    said = pool.as_user("bash", "-ec", script, cwd=job_dir).stdout
    for shown in blocks("tutorial.md", "text"):
        _, found, said = said.partition(shown)
        assert found, shown
    assert (job_dir / "pi.txt").read_text() == "3.14159265\n"


def test_users_guide_works(pool, project):
    first, *rest = blocks("user-guide.md", "sh")
    done = pool.as_user("bash", "-ec", first, cwd=project)
    assert done.stdout.count("of 4 sum 6") == 4
    cluster = re.search(r"queued job (\d+)", done.stderr)[1]
    shown = blocks("user-guide.md", "text")[0].replace("412", cluster)
    sizes = r"[\d.]+ .iB"
    assert re.sub(sizes, "", done.stderr) == re.sub(sizes, "", shown)
    for block in (*rest, *blocks("submit-files.md", "sh")):
        said = pool.as_user("bash", "-ec", block.replace("412", cluster), cwd=project).stdout
        for submitted in re.findall(r"submitted to cluster (\d+)", said):
            result = pool.job(submitted, project).wait()
            assert result.exit_code == 0 and "rank 1 of" in result.stdout


def test_administrators_guide_works(pool, project):
    assert dedicated_configuration("ap.example.org") in blocks("admin-guide.md", "ini")
    probe, as_root, *others = blocks("admin-guide.md", "sh")
    pool.on("ep1", "bash", "-ec", as_root)
    for block in (probe, *others):
        assert "Open MPI" in pool.as_user("bash", "-ec", block, cwd=project).stdout


def test_the_page_on_groups_works(pool, project):
    submit, template = blocks("groups.md", "sh")
    assert pool.as_user("bash", "-ec", submit, cwd=project).stdout.count("of 4 sum 6") == 4
    said = pool.as_user("bash", "-ec", f"{template}condor_submit -terse group.sub", cwd=project)
    assert pool.job(said.stdout.split()[0], project).wait().stdout.count("of 6 sum 15") == 6


def test_api_examples_work(pool, project):
    said = pool.as_user("python3", "-c", "".join(blocks("api.md", "python")), cwd=project).stdout
    assert said.count("of 4 sum 6") == 4 and "three.sub" in said and "can never run" in said


def test_the_page_on_debugging_shows_what_the_example_prints():
    assert blocks("debugging.md", "text")[0] == (CLONE / "examples/deadlock/stacks.txt").read_text()
