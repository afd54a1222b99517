"""Which names in a program's last words are taken for paths."""

import pytest

from condor_mpi.model.files.mentions import mentioned_paths

THERE = {"in.dat", "input", "my input", "POSCAR", "prog.f90", "run.py", "out", "lib/a.py", "a.so.1"}


@pytest.mark.parametrize(
    ("stderr", "expected"),
    [
        ("FileNotFoundError: [Errno 2] No such file or directory: './in.dat'", {"in.dat"}),
        ("input: No such file or directory", {"input"}),
        ("cat: my input: No such file or directory", {"my input"}),
        ("cannot open input", {"input"}),
        ("ERROR: POSCAR is missing", {"POSCAR"}),
        ("something is wrong with in.dat.", {"in.dat"}),
        ("At line 5 of file prog.f90 (unit = 10)\nCannot open file 'in.dat'", {"in.dat"}),
        ("forrtl: severe (29): file not found, unit 9, file /exe/dir_81/in.dat", {"in.dat"}),
        ("./x: error while loading shared libraries: a.so.1: cannot open", {"a.so.1"}),
        ("ModuleNotFoundError: No module named 'lib.a'", {"lib/a.py"}),
        ("fopen(out/result.txt) failed", {"out"}),
        ("bad input, giving out", set()),
        ("KeyError: 'input'", set()),
        ('  File "run.py", line 3, in <module>', set()),
        ("x: prog.f90:42: main: Assertion failed.", set()),
        ("\0\n/\n..\n../in.dat: No such file", set()),
    ],
)
def test_only_what_reads_as_a_wanted_file_is_taken(stderr, expected):
    assert THERE.intersection(mentioned_paths(stderr, "")) == expected


def test_stdout_counts_only_where_it_speaks_of_something_missing():
    stdout = "compiled from prog.f90\nERROR on proc 0: Cannot open file in.dat (src/read.cpp:4)"
    assert THERE.intersection(mentioned_paths("", stdout)) == {"in.dat"}


def test_much_noise_after_it_does_not_hide_the_missing_file():
    noise = "".join(f"\nframe {n}: lib{n}.so" for n in range(500))
    assert "in.dat" in mentioned_paths(f"in.dat: No such file{noise}", "")
