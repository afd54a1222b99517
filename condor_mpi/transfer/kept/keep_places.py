"""Where output is kept when no --keep-dir is given, and how much may be copied there.

HOST_PLACE comes first, if the administrator has made it. After it comes the account's folder for
state, such as `~/.local/state`. That may be shared by all nodes, and lie under the same quota as
the job's directory.
"""

from __future__ import annotations

import os
import pwd
from collections.abc import Iterator
from contextlib import suppress

HOST_PLACE = "/var/lib/condor-mpi"
MAKE_HOST_PLACE = f"install -d -m 1777 {HOST_PLACE}"
BELOW_STATE = "condor-mpi/kept"
MOST_COPIED_FILES = 10_000
_MOST_COPIED_BY_A_NODE = 256 << 20
_MOST_COPIED_BY_A_JOB = 1 << 30
_SPARE = 1 << 30


def default_places() -> Iterator[str]:
    """The places for kept copies, the best first. The account's own may not exist yet."""
    if os.path.isdir(HOST_PLACE):
        yield HOST_PLACE
    seen = set()
    for base, below in _own_folders():
        if os.path.isabs(base):
            place = os.path.join(os.path.realpath(base), below, BELOW_STATE)
            if place not in seen and (_is_own(base) or _is_own(place)):
                seen.add(place)
                yield place


def _is_own(path: str) -> bool:
    with suppress(OSError):
        return os.stat(path).st_uid == os.getuid()
    return False


def _own_folders() -> Iterator[tuple[str, str]]:
    yield os.environ.get("XDG_STATE_HOME", ""), ""
    yield os.environ.get("HOME", ""), ".local/state"
    with suppress(KeyError):
        yield pwd.getpwuid(os.getuid()).pw_dir, ".local/state"


def most_copied(place: str, nodes: int) -> int:
    """How many bytes one node may copy there now. Hard links take no room, and do not count."""
    sharing = 1 if place == HOST_PLACE else nodes
    disk = os.statvfs(place)
    # Half of the room is left for the delivery, which may go to the same disk.
    room = max(0, disk.f_bavail * disk.f_frsize - _SPARE) // 2
    return min(_MOST_COPIED_BY_A_NODE, min(_MOST_COPIED_BY_A_JOB, room) // sharing)
