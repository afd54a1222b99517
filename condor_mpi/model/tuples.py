"""`NamedTuple` for the code that runs on nodes.

The one in `typing` compiles code for every class and every field. With our 90 classes, a node would
take 72 ms instead of 58 ms to start Python and import its modules, at best of 100 runs each. This
one compiles nothing, and type checkers see no difference.
"""

from __future__ import annotations

from operator import itemgetter

from condor_mpi.model.hints import TYPE_CHECKING

__all__ = ["NamedTuple"]

if TYPE_CHECKING:
    from typing import NamedTuple
else:

    class NamedTuple(tuple):
        def __init_subclass__(cls):
            cls._fields = tuple(getattr(cls, "__annotations__", ()))
            cls._field_defaults = {n: vars(cls)[n] for n in cls._fields if n in vars(cls)}
            cls._defaults = tuple(cls._field_defaults.values())
            cls._places = {name: place for place, name in enumerate(cls._fields)}
            for name, place in cls._places.items():
                setattr(cls, name, property(itemgetter(place)))

        def __new__(cls, /, *values, **named):
            missing = len(cls._fields) - len(values)
            if not named and 0 < missing <= len(cls._defaults):
                values += cls._defaults[-missing:]
            elif named or missing:
                rest, given = cls._fields[len(values) :], {**cls._field_defaults, **named}
                if not rest or not named.keys() <= set(rest) <= given.keys():
                    raise TypeError(f"{cls.__name__} takes {', '.join(cls._fields) or 'nothing'}")
                values += tuple(map(given.get, rest))
            return tuple.__new__(cls, values)

        def __getnewargs__(self):
            return tuple(self)

        def __repr__(self):
            fields = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
            return f"{type(self).__name__}({fields})"

        def _asdict(self):
            return dict(zip(self._fields, self))

        def _replace(self, /, **named):
            values = list(self)
            try:
                for name, value in named.items():
                    values[self._places[name]] = value
            except KeyError as error:
                raise TypeError(f"{type(self).__name__} has no {error.args[0]}") from None
            return tuple.__new__(type(self), values)
