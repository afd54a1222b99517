"""A group runs in the image that --container names, under real Apptainer."""

import pytest
from support.hosts.sites import SYSTEM_FOLDERS, ContainerPool, small_image
from support.jobs.groups import ask, start, statuses
from support.software.mpis import MPIS
from support.waiting import wait_until

pytestmark = pytest.mark.both_suites


@pytest.fixture
def pool(needs_root, suite):
    with ContainerPool(suite, is_forced=False, lent=SYSTEM_FOLDERS) as pool:
        yield pool


def test_it_runs_in_an_image_on_the_nodes_or_one_that_is_sent_along(pool):
    hello = MPIS["debian-mpich"].build("tests/support/programs/hello.c")
    script = f"cat /mark >in.$CONDOR_MPI_RANK; exec {hello}"
    on_nodes = pool.shared_dir() / "image"
    for image in (on_nodes, "folder", "image.sif"):
        small_image((job_dir := pool.workdir()) / image)
        before = set(job_dir.rglob("*"))
        given = "/srv/image" if image == on_nodes else image
        for host in pool.execute_hosts if image == on_nodes else ():
            pool.on(host, "cp", "-a", image, given)
        result = start(
            pool, job_dir, ["--group", "--container", given, "sh", "-c", script], 2
        ).wait()
        assert (result.exit_code, result.stdout.count(" of 2")) == (0, 2), result.stderr
        new = {str(path.relative_to(job_dir)) for path in set(job_dir.rglob("*")) - before}
        output = {name for name in new if not name.startswith((".condor-mpi", "job"))}
        assert output == {"in.0", "in.1"}
        assert {(job_dir / name).read_text() for name in output} == {"in the image\n"}


def test_a_broken_image_holds_it_and_why_has_the_cause(pool):
    ((job_dir := pool.workdir()) / "broken.sif").write_text("no image")
    job = start(pool, job_dir, ["--group", "--container", "broken.sif", "true"], nodes=2)
    wait_until(lambda: statuses(job) == ["5", "5"], 240, "both members to be held")
    said = ask(job, "why")
    assert "HTCondor keeps restarting this job" in said["text"]
    assert "image format not recognized" in said["restarts"][0]["cause"]
