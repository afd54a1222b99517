"""Find the regular expressions that can be compiled ahead of time, for `lean.re`."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator

_USES_THE_FRONT = re.compile(rb"(?m)^from condor_mpi.lean import .*\bre\b")


def fixed_patterns(sources: Iterable[bytes]) -> list[tuple[object, int]]:
    """Each pattern that is a literal or a module's constant, with its flags."""
    trees = map(ast.parse, filter(_USES_THE_FRONT.search, sources))
    return sorted({found for tree in trees for found in _in_module(tree)}, key=repr)


def _in_module(tree: ast.Module) -> Iterator[tuple[object, int]]:
    assignments = (line for line in tree.body if isinstance(line, ast.Assign))
    constants = {ast.unparse(line.targets[0]): line.value for line in assignments}
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and call.args and _of_re(call.func) not in ("", "escape"):
            first = call.args[0]
            first = constants.get(first.id, first) if isinstance(first, ast.Name) else first
            if isinstance(first, ast.Constant):
                yield first.value, int(re.ASCII) * ("ASCII" in map(_of_re, call.args))


def _of_re(node: ast.expr) -> str:
    """The name after `re.`, or "" for any other expression."""
    is_ours = isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "re"
    return getattr(node, "attr", "") if is_ours else ""
