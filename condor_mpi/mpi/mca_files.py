"""Read the parameters that a site or a user has set in Open MPI's files. It blocks."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress

_NAMES = ("openmpi-mca-params.conf", "prte-mca-params.conf")


def parameters_in_files(prefix: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the parameters by name. The user's files override the site's.

    The files are read directly, as asking `ompi_info` would take longer than the whole launch.
    """
    folders = (
        environment.get("OPAL_SYSCONFDIR", f"{prefix}/etc"),
        *["/etc", "/etc/openmpi", "/etc/prrte"] * (prefix == "/usr"),  # as in Debian
        *[f"/etc/openmpi-{os.uname().machine}"] * (prefix == "/usr/lib64/openmpi"),  # as in RHEL
    )
    paths = [f"{folder}/{name}" for folder in folders for name in _NAMES]
    home = environment.get("HOME", "")
    paths += (f"{home}/{folder}/mca-params.conf" for folder in (".openmpi", ".prte"))
    paths += environment.get("OMPI_MCA_mca_base_param_files", "").replace(",", ":").split(":")
    parameters: dict[str, str] = {}
    for path in paths:
        with suppress(OSError), open(path, "rb") as file:
            for name, _, value in (os.fsdecode(line).partition("=") for line in file):
                parameters[name.strip()] = value.strip()
    return parameters
