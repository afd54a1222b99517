"""The run options that a site sets for everyone, in the HTCondor setting CONDOR_MPI_OPTIONS."""

from __future__ import annotations

import shlex
import shutil
import subprocess

from condor_mpi.model.errors import UsageError
from condor_mpi.model.options import resolve, split_command

SETTING = "CONDOR_MPI_OPTIONS"


def site_options() -> list[str]:
    """Read and check the site's run options.

    This runs `condor_config_val`, as the bindings may not know where the site's configuration is.
    """
    tool = shutil.which("condor_config_val")
    result = subprocess.run([tool, SETTING], capture_output=True, text=True) if tool else None
    try:
        words = shlex.split(result.stdout) if result and result.returncode == 0 else []
        given, rest = split_command(words)
        if rest:
            raise UsageError(f"{rest[0]} is not an option.")
        resolve(given)
    except (ValueError, UsageError) as error:
        raise UsageError(f"in the HTCondor setting {SETTING}: {error}") from error
    return words
