"""Fronts for four standard modules, whose imports would take an eighth of a node's CPU time.

Each of those modules is Python code around a core in C, which costs almost nothing to load. A
*front* passes the usual calls straight to that core. For anything else it imports the real module.
Type checkers see only the real modules.
"""

__all__ = ["json", "re", "signal", "socket"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    import json
    import re
    import signal
    import socket
else:
    from condor_mpi.lean import json, re, signal, socket
