"""A companion that is removed leaves no job deferred."""

import os
import subprocess
import sys
from pathlib import Path

from support import wait_until

from condor_mpi.access.companion import serving

ALWAYS_DUE = f"""
import sys
from pathlib import Path
from condor_mpi.access.scheduling import due
from {serving.__name__} import main
due.DueReviews.check = lambda *_: []
main(sys.argv[1], Path(sys.argv[2]), "true")
"""


def test_it_shows_all_jobs_only_after_a_review_that_is_under_way(tmp_path):
    tools = {
        "condor_q": """echo '[{"ClusterId": 1}]'""",
        "review": "touch began; until [ -e go ]; do sleep 0.01; done; echo deferred >>log",
        "condor_qedit": "echo shown >>log",
        "condor_reschedule": "",
    }
    for name, text in tools.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    (inbox := tmp_path / "inbox").mkdir()
    command = sys.executable, "-c", ALWAYS_DUE, tmp_path / "review", inbox
    env = {**os.environ, "PATH": f"{tmp_path}:{os.defpath}"}
    with subprocess.Popen(command, cwd=tmp_path, env=env) as companion:

        def has_reacted():
            status = Path(f"/proc/{companion.pid}/status").read_text()
            ignores_term = int(status.partition("SigIgn:")[2].split()[0], 16) >> 14 & 1
            return ignores_term or (tmp_path / "log").exists()

        try:
            wait_until((tmp_path / "began").exists)
            companion.terminate()
            wait_until(has_reacted)
        finally:
            (tmp_path / "go").touch()
    assert (tmp_path / "log").read_text().split() == ["deferred", "shown"]
