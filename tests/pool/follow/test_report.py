"""`condor-mpi report` accounts for a real job."""

import re
import shutil

import pytest
from support.jobs.following import ask, ask_json, record, submit

SCRIPT = """
echo data > file$PMI_RANK
if [ $PMI_RANK != 3 ]; then exec sleep 600; fi
(ulimit -t 2; exec yes > /dev/null)
times > file3
printf 'singular \\033[2J[bold]matrix\\n' >&2
exit 3
"""


def test_report_has_the_failure_the_time_and_the_use_of_every_rank(pool, job_dir):
    job = submit(pool, job_dir, SCRIPT.strip().replace("\n", "; "), nodes=2)
    assert job.wait().exit_code == 3
    report = ask_json(job, "report")
    assert (report["state"], report["exit_code"], report["outcome"]) == ("completed", 3, "failed")
    failure = report["failure"]
    assert (failure["rank"], failure["node"], failure["host"]) == (3, 1, job.host_of(1))
    assert "singular" in failure["stderr_tail"]
    [attempt] = report["attempts"]
    used = [rank["cpu_seconds"] for node in attempt["nodes"] for rank in node["ranks"]]
    spent = sum(map(float, re.findall(r"0m([\d.]+)s", (job_dir / "file3").read_text())))
    assert used == pytest.approx([0, 0, 0, spent], abs=0.1)
    assert report["imbalance"] == pytest.approx(3, abs=0.3)
    assert report["cpu_seconds"] == pytest.approx(float(job.attribute("CondorMpiCpuSeconds")), 0.02)
    assert report["cpu_efficiency"] == pytest.approx(spent / 4 / report["wall_seconds"], rel=0.3)
    assert [node["memory_bytes"] for node in attempt["nodes"]] == [2 << 30] * 2
    assert {"meeting", "running", "delivering"} <= report["phase_seconds"].keys()
    assert attempt["files_delivered"] == 4

    page = ask(job, "report").stdout
    assert "\x1b" not in page and r"singular \x1b[2J[bold]matrix" in page
    assert re.search(r"Imbalance +\d+%: rank 3 used", page)
    first, second = re.findall(r"(?m)^  node \d ep\d .*", page)
    assert "█" in first and "✗" not in first and "✗" in second
    assert ask(job, "report", env={"PYTHONIOENCODING": "ascii"}).stdout.count("X") == 2

    why = ask_json(job, "why")
    assert why["reason"] == "failed" and "singular" in why["text"]
    assert f"condor-mpi logs {job.id} --rank 3" in why["next_step"]

    shutil.rmtree(record(job))
    assert ask_json(job, "report")["cpu_seconds"] == pytest.approx(report["cpu_seconds"], 0.02)
    assert "rank 3 on node 1" in ask(job, "why").stdout
