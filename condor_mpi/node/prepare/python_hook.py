"""Make an uncaught exception, or an exit with an error code, in an mpi4py program end the job.

Otherwise that rank waits in MPI_Finalize for the others, which wait for it. The *hook* that
prevents this is a `sitecustomize` module, which Python imports when it starts.
"""

from __future__ import annotations

import _thread
import os
from collections.abc import Sequence
from itertools import takewhile

from condor_mpi.lean import re
from condor_mpi.model.commands import SHELLS
from condor_mpi.node.scratch import Scratch
from condor_mpi.process.program import start_of, which

_INTERPRETER = r"(python|pypy)[\d.]*[dmt]?"
_IGNORES_HOOK = r"-[bBdiOPqsuvx]*[EIS]"
_MENTION = rb"python|mpi4py|\.py\b"
_WRITING = _thread.allocate_lock()  # the ranks' commands are worked out side by side

# Any Python that a rank starts will run this, however old.
_SITECUSTOMIZE = """\
# From condor-mpi: an uncaught exception aborts an mpi4py program, as under `python -m mpi4py`.
import os, sys

folder, this = os.path.dirname(__file__), sys.modules.pop("sitecustomize")
sys.path[:] = [path for path in sys.path if path != folder]
given = os.environ.pop("PYTHONPATH", folder).split(":")
if given != [folder]:
    os.environ["PYTHONPATH"] = ":".join(path for path in given if path != folder)


def excepthook(kind, error, trace):
    earlier_hook(kind, error, trace)
    set_status = getattr(sys.modules.get("mpi4py.MPI"), "_set_abort_status", None)
    if set_status:
        set_status(130 if kind is KeyboardInterrupt else 1)


def exiting(code):
    # The other ranks may still be at work, so the node is told, and nothing is aborted.
    mpi = sys.modules.get("mpi4py.MPI")
    code = code & 255 if isinstance(code, int) else int(code is not None)
    if code and inbox and mpi and mpi.Is_initialized() and not mpi.Is_finalized():
        descriptor = os.open(inbox, os.O_WRONLY | os.O_NONBLOCK)
        os.write(descriptor, ("exit-%d %s %d\\n" % (code, rank, os.getpid())).encode())


def get_code(error):
    # Python has no hook for SystemExit. But it reads the code when no frame is left.
    code = member.__get__(error)
    if not sys._getframe().f_back:
        try:
            exiting(code)
        except Exception:
            pass
    return code


def exit(status=None):
    # The built-in one may raise no exception object, whose code could be read.
    raise SystemExit(status)


inbox, rank = os.environ.pop("CONDOR_MPI_INBOX", ""), os.environ.get("CONDOR_MPI_RANK")
if inbox and sys.version_info[0] > 2 and sys.implementation.name == "cpython":
    import gc

    [members], member = gc.get_referents(vars(SystemExit)), SystemExit.code
    members["code"] = property(get_code, member.__set__)
    # Python remembers where it last found an attribute, and does not notice the change.
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    sys.exit = exit


def run_path(path, *given, **named):
    # MPIPoolExecutor names the main script by its path on the manager's node.
    if isinstance(path, str) and path.startswith(theirs + "/"):
        path = own + path[len(theirs) :]
    return earlier_run_path(path, *given, **named)


theirs, _, own = os.environ.pop("CONDOR_MPI_DIRECTORIES", "").partition("\\n")
if theirs != own:
    import runpy

    earlier_run_path, runpy.run_path = runpy.run_path, run_path

try:
    import sitecustomize  # the one that this file hides
except ImportError:
    pass
finally:
    sys.modules.setdefault("sitecustomize", this)
    earlier_hook, sys.excepthook = sys.excepthook, excepthook
"""


def add_hook(
    scratch: Scratch, argv: Sequence[str], cwd: str, environment: dict[str, str], inbox: str
) -> None:
    """Put the hook on PYTHONPATH in `environment`, but only if the command may run Python."""
    if not _leads_to_python(argv, cwd, environment.get("PATH", os.defpath)):
        return
    folder = scratch.subfolder("python")
    with _WRITING:
        if not os.path.exists(path := f"{folder}/sitecustomize.py"):
            with open(path, "w", encoding="ascii") as file:
                file.write(_SITECUSTOMIZE)
    # An empty entry would mean the current directory. So if PYTHONPATH was set but empty, our
    # folder is named twice, and the hook restores the empty value.
    given, environment["CONDOR_MPI_INBOX"] = environment.get("PYTHONPATH"), inbox
    environment["PYTHONPATH"] = folder if given is None else f"{folder}:{given or folder}"


def _leads_to_python(argv: Sequence[str], cwd: str, search: str) -> bool:
    """Guess whether the command runs a Python that would load the hook."""
    after_shell = for_shell = False  # `for_shell`: the next word may be a shell's script
    for at, word in enumerate(argv):
        name, path = os.path.basename(word), os.path.join(cwd, word)
        if name.startswith("py") and re.fullmatch(_INTERPRETER, name) and not os.path.isdir(path):
            flags = takewhile(lambda flag: flag.startswith("-"), argv[at + 1 :])
            return not any(re.match(_IGNORES_HOOK, flag) for flag in flags)
        if "/" not in word and not os.path.isfile(path):
            path = which(word, search) or path
        if after_shell and not os.path.exists(path) and re.search(_MENTION, os.fsencode(word)):
            return True  # as in `sh -c 'python3 solve.py'`
        # Data files stay unread, as a read of one that another node has changed may end the job.
        is_script = for_shell or name.endswith((".py", ".sh"))
        is_script = is_script or (os.access(path, os.X_OK) and start_of(path, 2) == b"#!")
        if (
            is_script
            and b"\0" not in (text := start_of(path, 1 << 16))
            and re.search(_MENTION, text)
        ):
            return True
        after_shell |= name in SHELLS
        for_shell = name in SHELLS or (for_shell and word.startswith(("-", "+", "pipefail")))
    return False
