"""Which programs are sure to call MPI_Init."""

import pytest

from condor_mpi.node.prepare.reading import Reader


def test_a_python_program_by_an_import_far_into_it(tmp_path):
    (tmp_path / "solve.py").write_text("# a table\n" * 20_000 + "from mpi4py import MPI\n")
    assert Reader(str(tmp_path), "").mpi_program(["python3", "solve.py"]) == "solve.py"


@pytest.mark.parametrize(
    ("symbol", "arguments", "is_one"),
    [
        (b"MPI_Init", [], True),
        (b"MPI_Init_thread", ["-h", "0.01"], True),
        (b"MPI_Init", ["-h", "mesh.dat"], True),
        (b"MPI_Init", ["-h", "-1.5"], True),
        (b"MPI_Init", ["-V", "-n", "3"], True),
        (b"MPI_Init", ["-h"], False),
        (b"MPI_Init", ["--help", "topic"], False),
        (b"MPI_Initialized", [], False),
    ],
)
@pytest.mark.parametrize("offset", [10, (1 << 20) - 8])
def test_by_its_symbols_and_its_arguments(tmp_path, symbol, arguments, is_one, offset):
    (tmp_path / "solver").write_bytes(b"\x7fELF" + bytes(offset) + symbol + b"\0")
    assert bool(Reader(str(tmp_path), "").mpi_program(["./solver", *arguments])) == is_one
