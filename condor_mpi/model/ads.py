"""Read and write the little ClassAd syntax that a node needs.

A ClassAd, or *ad*, holds the attributes of a job or a slot. The starter, which is the HTCondor
process that runs the job, writes ads to files with one attribute on each line. Only literal values
are understood here.
"""

from __future__ import annotations

from condor_mpi.lean import re


class Ad:
    """An ad file as HTCondor's starter writes it. Names match in any letter case."""

    def __init__(self, text: str) -> None:
        pairs = (line.partition("=") for line in text.split("\n"))
        self._values = {name.strip().lower(): value.strip() for name, _, value in pairs}

    def expression(self, name: str) -> str:
        """The attribute's value as it is written. Empty if there is no such attribute."""
        return self._values.get(name.lower(), "")

    def text(self, name: str) -> str | None:
        """The value of a string attribute. In these files only a quote is escaped."""
        value = self._values.get(name.lower(), "")
        return (
            value[1:-1].replace('\\"', '"') if value[1:] and value[0] == value[-1] == '"' else None
        )

    def number(self, name: str) -> float | None:
        value = self._values.get(name.lower(), "")
        return float(value) if re.fullmatch(r"-?\d{1,18}(\.\d+)?", value, re.ASCII) else None

    def flag(self, name: str, default: bool = False) -> bool:
        return self._values.get(name.lower(), str(default)).lower() == "true"


def quote(text: str) -> str:
    """A string literal. Quotes and backslashes are replaced: ClassAd dialects differ on them."""
    plain = " ".join(text.replace('"', "'").replace("\\", "/").split())
    return '"' + "".join(c if c.isprintable() else "?" for c in plain) + '"'


def ip_address(daemon: str) -> str:
    """The IP address in a daemon's address, such as `<10.0.0.2:9618?sock=startd>`. May be empty."""
    found = re.match(r"(?:<|%3c)\[?([^?>\]%]+)\]?:\d+", daemon)
    return found[1] if found else ""


def private_network(daemon: str) -> tuple[str, str]:
    """The name of a daemon's private network, and its IP address there. Either may be empty."""
    fields = dict(re.findall(r"[?&](PrivNet|PrivAddr)=([^&>]*)", daemon))
    return fields.get("PrivNet", ""), ip_address(fields.get("PrivAddr", ""))


def split_list(text: str) -> list[str]:
    """The entries of a list such as `transfer_output_files`."""
    return [entry.strip() for entry in text.split(",") if entry.strip()]


def split_words(text: str) -> list[str]:
    """Split a value of a job's ad, such as its arguments, into words.

    Single quotes keep blanks in a word. Within them, two single quotes stand for one.
    """
    quotation = r"'((?:[^']|'')*)'"
    words = (found[0] for found in re.finditer(rf"(?:{quotation}|[^ \t\r\n'])+", text))
    return [re.sub(quotation, lambda found: found[1].replace("''", "'"), word) for word in words]


def split_remaps(text: str) -> list[tuple[str, str]]:
    """The pairs of `transfer_output_remaps`, where a backslash protects `;` and `=`."""
    pairs = []
    for rule in re.split(r"(?<!\\);", text) if text else ():
        sides = [re.sub(r"\\([;=])", r"\1", s.strip()) for s in re.split(r"(?<!\\)=", rule)]
        if len(sides) > 1 and sides[0] and sides[1]:
            pairs.append((sides[0], "=".join(sides[1:])))
    return pairs
