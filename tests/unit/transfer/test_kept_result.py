"""A result in a kept copy is believed only as its own job has written it."""

from condor_mpi.transfer.kept import kept_result

PARTS = {"final": b"line\n", "stdout": b"0\n\xff"}


def test_it_opens_with_its_own_key_only(tmp_path):
    assert kept_result.load(str(tmp_path), "key") == {}
    kept_result.save(str(tmp_path), "key", PARTS)
    assert kept_result.load(str(tmp_path), "key") == PARTS
    assert kept_result.load(str(tmp_path), "another job's") == {}


def test_no_changed_byte_goes_unnoticed(tmp_path):
    kept_result.save(str(tmp_path), "key", PARTS)
    whole = (tmp_path / "result").read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            (tmp_path / "result").write_bytes(damaged)
            assert kept_result.load(str(tmp_path), "key") == {}
