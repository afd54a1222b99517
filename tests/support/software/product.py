"""What the access point needs to run this clone: its dependencies, built for Debian's Python."""

from __future__ import annotations

import re
import sys
from importlib import metadata
from pathlib import Path

from support.software.cache import CACHE, cached, run_tool
from support.software.image import SUITE, debian_python, run_in_image

# Where the access point, and no other host, sees the virtual environment and the clone.
VENV = Path("/opt/condor-mpi/venv")
SOURCE = Path("/opt/condor-mpi/source")
WATCH_LOOP = "/etc/condor-mpi-watch-loop.py"  # on the access point, if `blocking` is in use

_COMMAND = f"""#!{VENV}/bin/python3
import os, sys
if sys.argv[1:2] in (["run"], ["submit"], ["wrapper"]) and os.path.exists("{WATCH_LOOP}"):
    with open("{WATCH_LOOP}") as file:
        exec(file.read(), {{}})
from condor_mpi.cli import main
sys.exit(main())
"""


def product_venv(suite: str = SUITE) -> Path:
    """Return a virtual environment with the same releases of the dependencies as ours."""
    requirements = [line for line in metadata.requires("condor-mpi") if "extra ==" not in line]
    names = [re.match(r"[\w.-]+", line).group() for line in requirements]
    pins = [f"{name}=={metadata.version(name)}" for name in names]

    def build(venv: Path) -> None:
        venv.mkdir()
        run_in_image("python3", "-m", "venv", "--without-pip", ".", writable=venv, suite=suite)
        version = debian_python(suite).removeprefix("python")
        packages = venv / f"lib/python{version}/site-packages"
        wheels = ["--python-version", version, "--only-binary", ":all:", "--no-compile"]
        run_tool(sys.executable, "-m", "pip", "install", "--target", packages, *wheels, *pins)
        run_in_image("python3", "-m", "compileall", "-q", "lib", writable=venv, suite=suite)
        (packages / "condor_mpi.pth").write_text(f"{SOURCE}\n")
        (venv / "bin/condor-mpi").write_text(_COMMAND)
        (venv / "bin/condor-mpi").chmod(0o755)

    return cached(CACHE / f"product-{suite}", (pins, _COMMAND, str(SOURCE)), build)
