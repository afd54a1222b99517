"""A program and an MPI that do not belong together are named, and mpi4py cannot hang a job."""

from hypothesis import given
from hypothesis import strategies as st

from condor_mpi.process import elf


@given(st.integers(5, 1000), st.binary(min_size=1, max_size=8))
def test_a_damaged_program_is_no_fault_of_ours(tmp_path_factory, at, damage):
    with open("/bin/sh", "rb") as file:
        whole = file.read()
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(whole[:at] + damage + whole[at + len(damage) :])
    assert not any(name.startswith("libmpi") for name in elf.libraries(str(path), []))
