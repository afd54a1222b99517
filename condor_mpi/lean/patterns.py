"""Compiled regular expressions. `generator.bytecode` fills this module in for each Python."""

ENGINE = 0  # the version of `_sre` that they are for
COMPILED: "dict[tuple[object, int], bytes]" = {}  # the arguments of `_sre.compile`, marshalled
