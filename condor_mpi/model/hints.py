"""The names from `typing` for the code that runs on nodes.

Importing `typing` takes 2 ms, a thirtieth of a node's CPU time, and only type checkers need it.
"""

__all__ = [
    "TYPE_CHECKING", "Any", "BinaryIO", "Callable", "NoReturn", "Optional", "Protocol", "TypeVar",
]  # fmt: skip

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO, Callable, NoReturn, Optional, Protocol, TypeVar
else:

    class Any:
        def __init__(self, *arguments, **named):
            pass

        def __class_getitem__(cls, item):
            return cls

    BinaryIO = Callable = NoReturn = Optional = TypeVar = Any
    Protocol = object
