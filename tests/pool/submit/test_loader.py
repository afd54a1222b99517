"""How a wrapper's modules are found, on any Python."""

import subprocess
import zipfile

import pytest
from support.software import conda

from condor_mpi.generator.bundle import make_wrapper
from condor_mpi.node.boot import loader

TWO_THREADS = f"""
import json, threading
exec(open({loader.__file__!r}).read())
slow = "import __main__, time; __main__.begun.set(); time.sleep(0.5); whole = True"
def read(name):
    if name.startswith("bytecode"):
        raise OSError
    return {{"client.py": b"", "sources.json": json.dumps({{"slow.py": slow}})}}[name]
install(read)
begun = threading.Event()
threading.Thread(target=__import__, args=["slow"]).start()
begun.wait()
import slow
print(slow.whole)
"""


def test_the_oldest_python_never_shows_a_half_imported_module(needs_root):
    """A node imports much only when it needs it, and two of its threads may need it at once."""
    command = [conda.python("oldest"), "-c", TWO_THREADS]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("True\n", "")


@pytest.mark.parametrize("age", ["oldest", "newest"])
def test_a_named_python_that_is_here_too_needs_no_source(needs_root, tmp_path, age):
    (whole := tmp_path / "whole").write_bytes(data := make_wrapper([], str(conda.python(age))))
    (bare := tmp_path / "bare").write_bytes(data[: data.index(b"PK\3\4")])
    with zipfile.ZipFile(whole) as original, zipfile.ZipFile(bare, "a") as archive:
        for name in original.namelist():
            if name not in ("sources.json", "loader.py"):
                archive.writestr(name, original.read(name))
    command = ["sh", bare, "--per-node", "echo", "fine"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "fine\n", "")


FRONTS = """
import sys, zipimport
read = zipimport.zipimporter(sys.argv[1]).get_data
exec(read("loader.py"))
install(read)
from condor_mpi import lean
from condor_mpi.lean.patterns import COMPILED
ours = {key: lean.re.compile(*key) for key in COMPILED}
assert lean.json.loads(lean.json.dumps({"é": [1.5, None]}).encode()) == {"é": [1.5, None]}
assert lean.re.sub(r"#\\d+\\.\\d+#", "#2.0#", "ap#1.3#9") == "ap#2.0#9"
libc = lean.ctypes.CDLL(None, use_errno=True)
assert (libc.close(-1), lean.ctypes.get_errno()) == (-1, 9)
assert not {"ctypes", "re", "json", "enum"} & set(sys.modules)
import re
for key, pattern in ours.items():
    real = re.compile(*key)
    assert (pattern, pattern.groups, pattern.groupindex) == (real, real.groups, real.groupindex)
print(len(ours))
"""


@pytest.mark.parametrize("age", ["oldest", "newest"])
def test_the_fronts_need_no_real_module_and_compile_as_it_does(needs_root, tmp_path, age):
    (wrapper := tmp_path / "wrapper").write_bytes(make_wrapper([], str(conda.python(age))))
    said = subprocess.check_output([conda.python(age), "-I", "-S", "-c", FRONTS, wrapper])
    assert int(said) > 30
