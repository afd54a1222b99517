"""MPI-IO on nodes that each have their own copy of the job's directory.

ROMIO is the MPI-IO of MPICH and its kin, and one of Open MPI's two. It can be told to leave all
collective reads and writes to one rank. Open MPI's other one, ompio, cannot.
"""

from __future__ import annotations

import os
import posixpath
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress

from condor_mpi.lean import re

_SITE_HINTS = "/etc/romio-hints"
# Data sieving would read the gaps between a rank's pieces, and write them back.
# Without `striping_unit`, ROMIO reports that hint only on the ranks that have not opened the file.
# A program that hands the reported hints back, as HDF5 does, would then hang.
_HINTS = b"romio_no_indep_rw true\ncb_nodes 1\nromio_ds_write disable\nstriping_unit 0\n"
# ROMIO's priority is 10. A lower one keeps ompio for users who choose it, or have nothing else.
_PREFER_ROMIO = {"OMPI_MCA_io_ompio_priority": "1", "OMPI_MCA_io_ompio_delete_priority": "1"}
# Otherwise Intel MPI takes every disk for NFS, where each rank does its own reading and writing.
_DETECT_FILE_SYSTEM = {"I_MPI_EXTRA_FILESYSTEM": "on"}
# How a compiled program begins to use MPI-IO, itself or through HDF5 or netCDF.
_CALLS = (b"mpi_file_open", b"h5pset_fapl_mpio", b"ncmpi_create", b"nc_create_par")
_IMPORTS_END = 1 << 20  # the linker puts the names of a program's imports near its start


def is_called_by(program: str) -> bool:
    """Whether a compiled program names an MPI-IO call. Scripts and libraries are not examined."""
    with suppress(OSError), open(program, "rb") as file:
        if file.read(4) == b"\x7fELF":
            start = file.read(_IMPORTS_END).lower()
            return any(call in start for call in _CALLS)
    return False


def with_settings(environment: Mapping[str, str], cwd: str, folder: str) -> dict[str, str]:
    """Return the environment with our MPI-IO settings, and write ROMIO's hints into `folder`.

    If the user or the site has hints, those are copied there instead. ROMIO reads them in the first
    MPI_File_open, which is how a node learns that the job uses MPI-IO.
    """
    hints = _HINTS
    for chosen in _SITE_HINTS, environment.get("ROMIO_HINTS", ""):
        with suppress(OSError), open(os.path.join(cwd, chosen), "rb") as file:
            hints = file.read(4096) or b"\n"
    path = f"{folder}/hints-{zlib.crc32(hints):x}"
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as copy:
        copy.write(hints)
    return {**_PREFER_ROMIO, **_DETECT_FILE_SYSTEM, **environment, "ROMIO_HINTS": path}


def hints_were_read(folders: Iterable[str]) -> bool:
    """Tell by access times whether ROMIO read its hints, where the kernel would not report it."""
    with suppress(OSError):
        found = [item.stat() for folder in folders for item in list(os.scandir(folder))]
        return any(one.st_atime_ns > one.st_mtime_ns for one in found)
    return False


def file_of_shared_pointer(path: str) -> str:
    """ROMIO keeps a shared file pointer beside its file. Returns that file, if this is one."""
    folder, name = posixpath.split(path)
    found = re.fullmatch(r"\.(.+)\.shfp\.[\w.]+", name)
    return posixpath.join(folder, found[1]) if found else ""


def file_opened_by_ompio(path: str) -> tuple[str, int] | None:
    """Each rank tries a lock beside the file that it opens. Returns that file, and the rank."""
    found = re.fullmatch(r"(.+)\.locktest\.(\d+)", path)
    return (found[1], int(found[2])) if found else None
