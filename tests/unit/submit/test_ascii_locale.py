"""Accents in a user's file keep their bytes where the locale is plain ASCII."""

import os
import subprocess
import sys
from pathlib import Path

import condor_mpi
from condor_mpi.model.commands.job_script import script_in

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def python(folder, *words):
    given = {**os.environ, **ASCII, "PYTHONPATH": str(Path(condor_mpi.__file__).parents[1])}
    return subprocess.check_output([sys.executable, *words], cwd=folder, env=given)


def test_in_an_imported_submit_file(tmp_path):
    lines = "universe = parallel\nexecutable = openmpiscript\narguments = a\nmachine_count = 2\n"
    inputs = "transfer_input_files = a, données.dat\n".encode()
    (tmp_path / "old.sub").write_bytes(lines.encode() + inputs + b"queue\n")
    assert inputs in python(tmp_path, "-m", "condor_mpi", "import", "old.sub")


def test_in_a_job_script(tmp_path):
    (tmp_path / "job.sh").write_bytes(text := "#SBATCH -J été\nmpirun a\n".encode())
    code = f"import os; from {script_in.__module__} import script_in; "
    code += "os.write(1, os.fsencode(script_in(['job.sh'], lambda p: open(p, 'rb').read()).text))"
    assert python(tmp_path, "-c", code) == text
