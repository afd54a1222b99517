"""A node imports much only when it needs it, and two of its threads may need it at once."""

import subprocess
import zipfile
from pathlib import Path

import tenacity
from harness import conda

PROGRAM = """
import sys, threading
sys.path[:0] = sys.argv[1:]
from condor_mpi.node.wrapper import _make_imports_thread_safe
_make_imports_thread_safe()
begun = threading.Event()
threading.Thread(target=__import__, args=["slow"]).start()
begun.wait()
import slow
print(slow.whole)
"""


def test_the_oldest_python_never_shows_a_half_imported_module(needs_root, tmp_path):
    with zipfile.ZipFile(tmp_path / "archive", "w") as archive:
        slow = "import __main__, time; __main__.begun.set(); time.sleep(0.5); whole = True"
        archive.writestr("slow.py", slow)
    site_packages = Path(tenacity.__file__).parents[1]
    paths = [tmp_path / "archive", Path(__file__).parents[1], site_packages]
    command = [conda.python("oldest"), "-B", "-c", PROGRAM, *paths]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("True\n", "")
