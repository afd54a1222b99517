"""Fronts for five standard modules, whose imports would take a seventh of a node's CPU time.

Each of those modules is Python code around a core in C, which costs almost nothing to load. A
*front* passes the usual calls straight to that core. For anything else it imports the real module.
Type checkers see only the real modules.
"""

__all__ = ["ctypes", "json", "re", "signal", "socket"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ctypes
    import json
    import re
    import signal
    import socket
else:
    from condor_mpi.lean import ctypes, json, re, signal, socket
