"""How a wrapper's modules are found, on any Python."""

import pickle
import subprocess
import sys
import typing
import zipfile

from hypothesis import given
from hypothesis import strategies as st
from support.software.cache import CLONE

from condor_mpi.generator.bundle import make_wrapper
from condor_mpi.model import tuples


def test_a_named_python_that_is_no_python_here_is_left_to_the_nodes(tmp_path):
    (tmp_path / "wrapper").write_bytes(make_wrapper([], "/bin/true"))
    names = zipfile.ZipFile(tmp_path / "wrapper").namelist()
    assert len([name for name in names if name.endswith("/index")]) == 1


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


def test_a_node_starts_without_importing_typing():
    modules = "condor_mpi.node.boot.wrapper, condor_mpi.node.ranks.ranks, condor_mpi.node.head.port"
    # The package's own __init__ is the API, which a wrapper leaves out.
    empty = f"sys.modules['condor_mpi'] = p = type(sys)('p'); p.__path__ = ['{CLONE}/condor_mpi']"
    code = f"import sys; {empty}; import {modules}; print('typing' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-ISc", code], text=True) == "False\n"
