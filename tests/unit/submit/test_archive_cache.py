"""A wrapper's code is built once, and a cache that cannot be trusted is passed over."""

import pytest

from condor_mpi.generator.archive_cache import cached


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "condor-mpi-wrappers"


def test_it_is_built_once_for_each_source_and_few_are_kept(folder):
    assert [cached(b"a", lambda: b"1"), cached(b"a", lambda: b"2")] == [b"1", b"1"]
    assert [cached(b"%d" % n, lambda: b"3") for n in range(9)] == [b"3"] * 9
    assert len(list(folder.iterdir())) == 4


@pytest.mark.parametrize(
    "spoil", [lambda path: path.write_bytes(path.read_bytes()[:-1]), lambda path: path.chmod(0o666)]
)
def test_an_entry_that_is_cut_short_or_open_to_others_is_built_again(folder, spoil):
    cached(b"a", lambda: b"old")
    spoil(*folder.iterdir())
    assert cached(b"a", lambda: b"new") == b"new"


def test_it_works_with_no_place_for_a_cache(folder):
    folder.touch()
    assert cached(b"a", lambda: b"1") == b"1"
