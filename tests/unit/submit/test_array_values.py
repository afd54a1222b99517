"""What --array takes, and the folders that its values get."""

import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_mpi.access.study import values
from condor_mpi.model.errors import UsageError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" 300, 350 ,400,", "300 350 400"),
        ("0-90:45,7", "0 45 90 7"),
        ("008-011", "008 009 010 011"),
        ("-1-1,1e-3,a-b,-5,0.5", "-1 0 1 1e-3 a-b -5 0.5"),
    ],
)
def test_lists_and_ranges(tmp_path, text, expected):
    assert values.parse(text, tmp_path) == expected.split()


@given(st.integers(-99, 99), st.integers(0, 99), st.integers(1, 9))
def test_a_range_includes_its_end(first, length, step):
    found = values.parse(f"{first}-{first + length}:{step}", None)
    assert found == [str(n) for n in range(first, first + length + 1, step)]


@pytest.mark.parametrize("data", [b"a, b\n1-3\n", b"\xef\xbb\xbf a, b \r\n\r\n1-3", b"a, b\r1-3\r"])
def test_a_files_lines_are_taken_as_they_are(tmp_path, data):
    (tmp_path / "my values").write_bytes(data)
    assert values.parse("@my values", tmp_path) == ["a, b", "1-3"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no values"), ("5-1", "is empty"), ("1-5:0", "is empty"),
        ("1,1-2", "1 more than once"),
        ("1..9", "range as 1-10"), ("1 2 3", "list as 1,2,3"), ("1-9:", "range as 1-10"),
        ("1-9%2", "--max-running"), ("0.1-0.5:0.1", "whole numbers"), ("@gone", "No such file"),
        ("@wide", "as UTF-8"), ("@long", "cannot be a value"), ("0-10000", "may have 10,000"),
    ],
)  # fmt: skip
def test_what_is_unclear_is_refused(tmp_path, text, cause):
    (tmp_path / "wide").write_text("é", encoding="utf-16")
    (tmp_path / "long").write_text("x" * 5000)
    with pytest.raises(UsageError, match=cause):
        values.parse(text, tmp_path)


@given(st.lists(st.text("aA./ ~2é\n", min_size=1, max_size=5), unique=True))
def test_each_value_gets_a_plain_folder_of_its_own(given):
    found = values.folders(given, "runs/{}")
    assert len({folder.lower() for folder in found}) == len(given)
    assert all(os.path.dirname(f) == "runs" and "/." not in f for f in found)


def test_a_files_values_keep_their_bytes_in_an_ascii_locale(tmp_path):
    (tmp_path / "list").write_bytes("café\n".encode())
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    code = f"import os, pathlib, {values.__name__} as v; "
    code += "os.write(1, os.fsencode(*v.parse('@list', pathlib.Path())))"
    said = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=locale)
    assert said == "café".encode()
