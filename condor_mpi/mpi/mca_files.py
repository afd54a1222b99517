"""Read the parameters that a site or a user has set in Open MPI's files. It blocks."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress

_NAMES = ("openmpi-mca-params.conf", "prte-mca-params.conf")


def parameters_in_files(prefix: str, environment: Mapping[str, str]) -> set[str]:
    """Only their names. Asking `ompi_info` would take longer than the whole launch."""
    folders = (
        environment.get("OPAL_SYSCONFDIR", f"{prefix}/etc"),
        *["/etc", "/etc/openmpi", "/etc/prrte"] * (prefix == "/usr"),  # as in Debian
        *[f"/etc/openmpi-{os.uname().machine}"] * (prefix == "/usr/lib64/openmpi"),  # as in RHEL
    )
    paths = [f"{folder}/{name}" for folder in folders for name in _NAMES]
    home = environment.get("HOME", "")
    paths += (f"{home}/{folder}/mca-params.conf" for folder in (".openmpi", ".prte"))
    paths += environment.get("OMPI_MCA_mca_base_param_files", "").replace(",", ":").split(":")
    names: set[str] = set()
    for path in paths:
        with suppress(OSError), open(path, "rb") as file:
            names.update(os.fsdecode(line.partition(b"=")[0].strip()) for line in file)
    return names
