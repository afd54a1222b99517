"""Make an uncaught exception in an mpi4py program end the job.

Otherwise that rank waits in MPI_Finalize for the others, which wait for it.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from condor_mpi.node.context import Context

# Any Python that a rank starts will run this, however old.
_SITECUSTOMIZE = """\
# From condor-mpi: an uncaught exception aborts an mpi4py program, as under `python -m mpi4py`.
import os, sys

folder, this = os.path.dirname(__file__), sys.modules.pop("sitecustomize")
sys.path[:] = [path for path in sys.path if path != folder]


def excepthook(kind, error, trace):
    earlier_hook(kind, error, trace)
    set_status = getattr(sys.modules.get("mpi4py.MPI"), "_set_abort_status", None)
    if set_status:
        set_status(130 if kind is KeyboardInterrupt else 1)


try:
    import sitecustomize  # the one that this file hides
except ImportError:
    pass
finally:
    sys.modules.setdefault("sitecustomize", this)
    earlier_hook, sys.excepthook = sys.excepthook, excepthook
"""


def add_hook(context: Context, argv: Sequence[str], environment: dict[str, str]) -> None:
    """Any program may start a Python later; only one that ignores PYTHONPATH is left alone."""
    if os.path.basename(argv[0]).startswith("python") and {"-I", "-E"} & set(argv[1:2]):
        return
    folder = context.subfolder("python")
    if not os.path.exists(path := f"{folder}/sitecustomize.py"):
        with open(path, "w", encoding="ascii") as file:
            file.write(_SITECUSTOMIZE)
    environment["PYTHONPATH"] = ":".join(filter(None, (folder, environment.get("PYTHONPATH"))))
