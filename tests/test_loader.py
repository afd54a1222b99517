"""How a wrapper's modules are found, on any Python."""

import pickle
import subprocess
import typing
import zipfile
from pathlib import Path

import pytest
from harness import conda
from hypothesis import given
from hypothesis import strategies as st

from condor_mpi.generator.bundle import make_wrapper
from condor_mpi.model import tuples
from condor_mpi.node.boot import loader

TWO_THREADS = f"""
import threading
exec(open({loader.__file__!r}).read())
slow = b"import __main__, time; __main__.begun.set(); time.sleep(0.5); whole = True"
def read(name):
    if name.startswith("bytecode"):
        raise OSError
    return {{"modules": b"slow.py", "slow.py": slow}}[name]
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
            if not name.endswith(".py") or Path(name).stem == "loader":
                archive.writestr(name, original.read(name))
    command = ["sh", bare, "--per-node", "echo", "fine"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "fine\n", "")


def test_a_named_python_that_is_no_python_here_is_left_to_the_nodes(tmp_path):
    (tmp_path / "wrapper").write_bytes(make_wrapper([], "/bin/true"))
    names = zipfile.ZipFile(tmp_path / "wrapper").namelist()
    assert len([name for name in names if name.startswith("bytecode/")]) == 1


class Ours(tuples.NamedTuple):
    a: int
    b: int
    c: int = 3


class Theirs(typing.NamedTuple):
    a: int
    b: int
    c: int = 3


FIELDS = st.dictionaries(st.sampled_from(["a", "b", "c", "cls", "self"]), st.integers(), max_size=3)


@given(st.lists(st.integers(), max_size=4), FIELDS, FIELDS)
def test_our_named_tuple_acts_as_pythons_does(values, named, changes):
    def use(kind):
        try:
            made = kind(*values, **named)
            changed = pickle.loads(pickle.dumps(made._replace(**changes)))
        except (TypeError, ValueError):
            return None
        return made, made.c, changed._asdict(), repr(changed).removeprefix(kind.__name__)

    assert use(Ours) == use(Theirs)
