"""`condor-mpi doctor`, on pools that are healthy and pools that are not."""

import json

import pytest
from support import MPIS, wait_until
from support.software.image import debian_python


def doctor(pool, *words):
    job_dir = pool.workdir()
    done = pool.cli("doctor", "--json", *words, cwd=job_dir, check=False)
    result = json.loads(done.stdout)
    assert done.returncode == (not result["ok"]) and not list(job_dir.iterdir())
    return result["findings"]


def about(findings, check, level):
    return [one for one in findings if (one["check"], one["level"]) == (check, level)]


@pytest.mark.both_suites
def test_probe_reports_each_hosts_own_software(pool):
    findings = doctor(pool, "--probe", "--mpi-prefix", MPIS["mpich"].prefix)
    assert [one["check"] for one in findings if one["level"] != "ok"] == ["version"]
    pythons = {one["hosts"][0]: one["text"] for one in about(findings, "Python", "ok")}
    assert pythons["ep1"].startswith("3.9.") and f"python{pythons['ep3']}".startswith(
        debian_python(pool.suite)
    )
    (mpi,) = about(findings, "MPI", "ok")
    assert mpi["text"].startswith("MPICH 5") and mpi["hosts"] == pool.execute_hosts


def test_probe_reports_a_host_with_no_place_for_kept_copies_and_its_line_mends_it(pool):
    pool.remove_keep_dir("ep2")
    findings = doctor(pool, "--probe")
    (found,) = about(findings, "keep directory", "problem")
    assert found["hosts"] == ["ep2"] and "computes again" in found["text"]
    assert about(findings, "keep directory", "ok")[0]["hosts"] == ["ep1", "ep3"]

    pool.on("ep2", "sh", "-c", found["fix"].split("`")[1])
    findings = doctor(pool, "--probe", "--host", "ep2")
    assert not about(findings, "keep directory", "problem")
    # On these hosts the sandboxes are not on the root's file system.
    assert "takes only 256 MiB" in about(findings, "keep directory", "warning")[0]["text"]


def test_probe_names_the_host_of_each_fault_with_its_fix(make_pool):
    other = f"KILLING_TIMEOUT = 10\nOPENMPI_INSTALL_PATH = {MPIS['mpich'].prefix}"
    pool = make_pool(4, slots=1, host_config={"ep1": "ENABLE_CHIRP_IO = false", "ep2": other})
    keep = pool.local_dir()
    pool.path("ep3", keep).rmdir()
    hosts = pool.path("ep4", "/etc/hosts")
    hosts.write_text(hosts.read_text().replace("10.77.0.3 ", "10.77.0.99 "))
    findings = doctor(pool, "--probe", "--keep-dir", keep)
    for check, level, host, text in [
        ("start", "problem", "ep1", "chirp"),
        ("KILLING_TIMEOUT", "warning", "ep2", "10 s is too short"),
        ("keep directory", "problem", "ep3", str(keep)),
        ("names", "warning", "ep4", "ep2 is 10.77.0.99, not 10.77.0.3"),
    ]:
        (found,) = about(findings, check, level)
        assert found["hosts"] == [host] and text in found["text"] and found["fix"]
    assert "different MPIs" in about(findings, "MPI", "problem")[0]["text"]


def test_probe_finds_two_hosts_that_cannot_reach_each_other(pool):
    # Whichever host gets node 0, the others must reach its first port, the top one of the range.
    with pool.firewall("ep2", "ip saddr 10.77.0.2 tcp dport 20000-20098 reject"):
        findings = doctor(pool, "--probe", "--port-range", "20000-20099")
    (found,) = about(findings, "network", "problem")
    assert found["hosts"] == ["ep1"] and "of ep2 (Connection refused)" in found["text"]


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        ("DedicatedScheduler =\nSTARTD_ATTRS =\nRANK = 0", "no dedicated slots"),
        ('DedicatedScheduler = "DedicatedScheduler@ap.example.org"', "name another scheduler"),
    ],
)
def test_printed_configuration_makes_a_pool_run_jobs(make_pool, mistake, said):
    pool = make_pool(1, host_config={"ep1": mistake})
    job_dir, job = pool.workdir(), ["submit", "--no-group", "-N", 2, "--wait", "echo", "hi"]
    assert said in pool.cli(*job, cwd=job_dir, check=False).stderr
    (found,) = about(doctor(pool), "slots", "warning")
    assert said in found["text"]
    assert found["configuration"] in pool.cli("doctor", check=False).stdout

    pool.path("ep1", "/etc/condor/config.d/99-mpi.conf").write_text(found["configuration"])
    pool.on("ep1", "condor_reconfig")
    query = ["condor_status", "-af", 'DedicatedScheduler == "DedicatedScheduler@ap"']
    wait_until(lambda: pool.on("ap", *query).stdout.split() == ["true"] * 2, 60, "the new setting")
    assert about(doctor(pool), "slots", "ok")
    assert pool.cli(*job, cwd=job_dir).stdout == "hi\nhi\n"
