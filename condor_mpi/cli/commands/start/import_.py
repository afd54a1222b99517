"""Convert a submit file that uses openmpiscript or mp2script.
The new file goes to stdout, with a comment at each change and known trap.
"""

from __future__ import annotations

import os
import shlex
import sys

from condor_mpi.cli.display.text import note, print_json
from condor_mpi.cli.parser import Parser


def main(argv: list[str]) -> int:
    parser = Parser(
        "import",
        __doc__,
        "condor-mpi import old.sub > new.sub\ncondor-mpi wrapper -o mpi-wrapper\n"
        "condor_submit new.sub",
    )
    parser.add_argument("file", metavar="FILE", help="the old submit file, which is only read")
    parser.add_argument(
        "--wrapper", metavar="FILE", default="mpi-wrapper", help="default: %(default)s"
    )
    parser.add_argument(
        "--replace", action="store_true", help="replace the executable even if it is not recognised"
    )
    parser.add_json_option("print the text and notes as JSON")
    arguments = parser.parse_args(argv)

    from condor_mpi.access.submit_file.import_arguments import CANNOT_TELL
    from condor_mpi.access.submit_file.importing import convert
    from condor_mpi.model.values import plural

    with open(arguments.file, encoding="utf-8-sig", errors="surrogateescape") as file:
        old = os.fsdecode(file.read().encode(errors="surrogateescape"))  # as it holds file names
    text, notes = convert(old, arguments.file, arguments.wrapper, arguments.replace)
    if arguments.json:
        print_json({"text": text, "notes": [one._asdict() for one in notes]})
        return 0
    sys.stdout.buffer.write(os.fsencode(text))
    note(f"{plural(len(notes), 'note')}; each starts with `# condor-mpi:`.")
    for one in notes:
        if CANNOT_TELL in one.text:
            note(f"line {one.line}: {one.text}")
    if not os.path.exists(arguments.wrapper):
        note(f"Next: condor-mpi wrapper -o {shlex.quote(arguments.wrapper)}")
    return 0
