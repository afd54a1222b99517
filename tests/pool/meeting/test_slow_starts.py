"""A node whose input is slow is waited for. One that was evicted unheard is not."""

import pytest
from support.jobs.common import FAST

# A transfer plugin, which is slow for one node. The URL ends in the node's number.
PLUGIN = """#!/bin/sh
node=$(sed -n 's|.*slow://x/\\([0-9]*\\).*|\\1|p' "$2")
[ "$node" != SLOW ] || sleep 16
touch "$node"
echo "[ TransferSuccess = true; TransferUrl = \\"slow://x/$node\\" ]" >"$4"
"""


@pytest.mark.parametrize("slow", [0, 1])
def test_the_time_to_check_in_counts_from_the_end_of_the_input_transfer(pool, job_dir, slow):
    (job_dir / "plugin").write_text(PLUGIN.replace("SLOW", str(slow)))
    (job_dir / "plugin").chmod(0o755)
    lines = {
        "transfer_plugins": "slow=plugin",
        "transfer_input_files": "slow://x/$(Node)",
        "log": None,
    }
    command = ["--rendezvous-timeout", 8, "true"]
    result = pool.submit(job_dir, command, nodes=2, mpi=FAST, **lines).wait()
    assert (result.exit_code, result.starts, result.slot_time > 8) == (0, 1, True)


def test_a_node_that_is_evicted_before_its_python_starts_is_noticed(pool, job_dir):
    python = pool.shared_dir() / "python"
    python.write_text('#!/bin/sh\n[ $_CONDOR_PROCNO = 0 ] || sleep 600\nexec python3 "$@"\n')
    python.chmod(0o755)
    pool.cli("wrapper", "--python", "slow", "-o", "wrapper", cwd=job_dir)
    python.rename(python.with_name("slow"))
    lines = {"executable": "wrapper", "environment": f"PATH={python.parent}"}
    job = pool.submit(job_dir, ["true"], nodes=2, **lines)
    job.wait_until(lambda: "sleep" in [process.name for process in job.processes(1)])
    pool.evict(job, 1)
    result = job.wait()
    assert (result.exit_code, result.starts) == (125, 1)
    assert "was evicted from its slot before the wrapper had checked in" in result.stderr
