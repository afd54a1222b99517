"""A trial that starts ranks with `posix_spawn`, to show the most that doing without a fork saves.

`cpu.py --beside spawned` appends this to `process/children.py` in a wrapper. It is no product. Its
ranks outlive a killed supervisor, refuse a debugger, and lack their limits and CPUs. A slow file
system would also block the loop.
"""

import os
import resource

_forked, _set_tag, _LOCKS = globals()["start"], globals()["_set_tag"], globals()["_RLIMIT_LOCKS"]


def start(command, descriptors, tag=0):
    if not tag:
        return _forked(command, descriptors)
    (report, unused), own = os.pipe(), resource.getrlimit(_LOCKS)
    os.close(unused)
    _set_tag(0, tag)
    actions = [(os.POSIX_SPAWN_DUP2, fd, to) for to, fd in descriptors.items()]
    words = command.path, list(command.argv), command.environment
    pid = os.posix_spawn(*words, file_actions=actions, setsid=True, setsigmask=())
    resource.setrlimit(_LOCKS, own)
    return pid, report
