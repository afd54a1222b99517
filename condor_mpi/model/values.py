"""Durations, signals, sizes and lists, as users type and read them.

Each `parse_*` raises ValueError with a text that completes "OPTION VALUE: ...".
"""

from __future__ import annotations

from collections.abc import Iterable

from condor_mpi.lean import re, signal

_UNITS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_LONG_UNITS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
_LONGEST = 366 * 86400
_SIGNALS = {
    name: int(n) for name, n in vars(signal).items() if name[:3] == "SIG" and name.isalnum()
}
_OLD_NAMES = ("SIGCLD", "SIGIOT", "SIGPOLL")


def parse_duration(text: str) -> float:
    text = text.strip().lower()
    plain = re.fullmatch(r"(\d*\.\d+|\d+) ?([a-z]*)", text, re.ASCII)
    if clock := re.fullmatch(r"(\d{1,9}):([0-5]\d):([0-5]\d)", text, re.ASCII):
        seconds = float(int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3]))
    elif days := re.fullmatch(r"(\d{1,9})-(\d\d?)(?::([0-5]?\d))?(?::([0-5]?\d))?", text, re.ASCII):
        seconds = float(
            sum(int(n or 0) * unit for n, unit in zip(days.groups(), _LONG_UNITS.values()))
        )
    elif plain and plain[2] in _UNITS:
        seconds = float(plain[1]) * _UNITS[plain[2]]
    elif re.fullmatch(r"\d+:\d+", text):
        raise ValueError("this could be hours or minutes; write H:MM:SS, or a unit as in 90m")
    else:
        raise ValueError("write a time as 90s, 15m, 2h, 1:30:00 or 2-00:00:00")
    if seconds > _LONGEST:
        raise ValueError("the longest time is 366d")
    return seconds


def parse_count(text: str, least: int = 1, most: int = 1_000_000) -> int:
    if not re.fullmatch(r"\d{1,9}", text.strip(), re.ASCII) or not least <= int(text) <= most:
        raise ValueError(f"give a whole number from {least} to {most}")
    return int(text)


def parse_signal(text: str) -> int:
    name = text.strip().upper().removeprefix("SIG")
    if name in {str(int(number)) for number in signal.valid_signals()}:
        return int(name)
    if f"SIG{name}" in _SIGNALS:
        return _SIGNALS[f"SIG{name}"]
    raise ValueError("write a signal as USR1, SIGUSR1 or 10")


def signal_name(number: int) -> str:
    names = (name for name in _SIGNALS if _SIGNALS[name] == number and name not in _OLD_NAMES)
    return next(names, f"signal {number}")


def format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{round(seconds, 1):g} s"
    if seconds < 7200:
        return f"{round(seconds / 60, 1):g} min"
    return f"{round(seconds / 3600, 1):g} h"


def duration_in_words(seconds: float) -> str:
    words = []
    for name, unit in _LONG_UNITS.items():
        count = round(seconds, 3) if unit == 1 else seconds // unit
        seconds -= count * unit
        words += [f"{count:g} {name}{'s' * (count != 1)}"] * bool(count)
    return " ".join(words) or "0 seconds"


def format_size(size: float) -> str:
    if size == 1:
        return "1 byte"
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{round(size, 1):g} {unit}"
        size /= 1024
    return f"{round(size, 1):g} TiB"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def some(items: Iterable[object], most: int = 8) -> str:
    """Join the first few items, and count the rest."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def shown(name: str) -> str:
    """A file name or argument for a message: quoted if it holds anything surprising."""
    return name if name and name.isprintable() and " " not in name else repr(name)
