"""Getting all slots at once, or giving them back."""

import time

import pytest
from support.jobs import events
from support.jobs.common import FAST
from support.jobs.groups import NOT_DEDICATED, GroupWork, ask, gather_log, occupy, statuses
from support.software.cache import CLONE
from support.waiting import wait_until

HELD = "5"


def unclaimed(pool):
    return pool.on("ap", "condor_status", "-af", "State").stdout.count("Unclaimed")


@pytest.mark.both_suites
def test_it_gives_its_slots_back_and_tries_again_with_no_restart(pool, job_dir):
    (other := occupy(pool)).slot_of(0)
    options = "--gather-timeout", 15, "--max-restarts", 0
    work = GroupWork(pool, job_dir, "produce r.$N 10", *options, way="template")
    job = work.job
    job.wait_until(lambda: "2 of its 3 members have a slot" in ask(job, "why")["text"])
    [first, *_] = job.wait_until(lambda: gather_log(job, "gave-up"))
    job.wait_until(lambda: unclaimed(pool) == 2, what="the slots to be free")
    gathering = ask(job, "status")["gathering"]
    assert gathering["failed_tries"] >= 1
    assert gathering["next_try"] == first["not_before"] or time.time() > first["not_before"]
    other.remove()
    work.assert_done()
    assert ask(job, "why")["restarts"] == []
    assert ask(job, "report")["gathering_slot_seconds"] > 15


@pytest.mark.parametrize("way", ["submit", "template"])
def test_one_that_keeps_failing_is_held_with_the_reason_until_it_is_released(pool, job_dir, way):
    (other := occupy(pool)).slot_of(0)
    options = "--gather-timeout", 10, "--gather-tries", 2
    work = GroupWork(pool, job_dir, "produce r.$N 10", *options, way=way)
    job = work.job
    job.wait_until(lambda: statuses(job) == [HELD] * 3, 180)
    assert "has failed 2 times to get 3 slots at once" in ask(job, "why")["text"]
    waited = pool.cli("wait", job.id, check=False)
    assert (waited.returncode, work.runs) == (125, 0)
    other.remove()
    wait_until(lambda: unclaimed(pool) == 3, 60)
    job.release()
    work.assert_done()


def test_groups_of_two_users_gather_in_order_and_waste_no_try(pool):
    works = []
    for user in ("submitter", "submitter", "colleague"):
        folder = pool.workdir(user)
        works.append(GroupWork(pool, folder, "produce r.$N 10", nodes=2, gated=True, user=user))
    for work, later in zip(works, (works[1:], works[2:], [])):
        work.wait_until_written()
        for each in later:
            each.job.wait_until(lambda: ask(each.job, "why")["reason"] == "blocked")  # noqa: B023
            assert each.job.events(events.EXECUTING) == []
        work.finish()
        work.assert_done()
        assert gather_log(work.job, "gave-up") == []


def test_a_site_can_forbid_and_limit_groups(make_pool):
    guide = (CLONE / "docs/admin-guide.md").read_text()
    limit = next(block for block in guide.split("```") if "SUBMIT_REQUIREMENT" in block)
    pool = make_pool(
        1, slots=3, config=NOT_DEDICATED + limit.removeprefix("ini").replace("64", "2")
    )
    job_dir, forbid = pool.workdir(), {"_CONDOR_CONDOR_MPI_GROUPS": "false"}

    def refusal(*words, **where):
        done = pool.cli("submit", *words, "true", cwd=job_dir, check=False, **where)
        assert done.returncode == 125
        return done.stderr

    assert "at most 2 nodes" in refusal("-N", 3)
    assert "does not allow groups" in refusal("-N", 2, "--group", env=forbid)
    assert "no dedicated slots" in refusal("-N", 2, env=forbid)
    assert "add --group" in refusal("-N", 2, "--no-group")
    assert "have room for 3" in refusal("-N", 4)
    for line in ("max_retries = 2", "want_io_proxy = false", "+OnExitRemove = true"):
        assert "would keep the members from acting as one job" in refusal("-N", 2, "-a", line)
    assert pool.as_user("condor_q", "-af", "ClusterId").stdout == ""


def test_where_dedicated_slots_are_too_few_the_refusal_names_groups(make_pool):
    pool = make_pool(2, slots=1, host_config={"ep2": NOT_DEDICATED})
    job_dir, words = pool.workdir(), ["-N", 2, "--mpi-prefix", FAST.prefix, "--wait"]
    assert "add --group" in pool.cli("submit", *words, "true", cwd=job_dir, check=False).stderr
    said = pool.cli("submit", *words, "--container", "/a.sif", "true", cwd=job_dir, check=False)
    assert "--container needs a group" in said.stderr
    done = pool.cli("submit", "--group", *words, "hostname", cwd=job_dir)
    assert sorted(done.stdout.split()) == ["ep1", "ep2"]
    said = pool.cli("doctor", "--probe", "--group", "--mpi-prefix", FAST.prefix, cwd=job_dir)
    assert "one has run, on these hosts. [ep1, ep2]" in said.stdout
