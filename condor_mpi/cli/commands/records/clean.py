"""Show and remove what ended jobs have left in ./.condor-mpi/.
Run records go. Older files that output has replaced, and output that was never put in place, go
only if you ask for them with an option or by their path.
"""

from __future__ import annotations

from pathlib import Path

from condor_mpi.cli.display.text import note, print_json, print_table, printable
from condor_mpi.cli.parser import Parser
from condor_mpi.model.values import format_size


def main(argv: list[str]) -> int:
    example = "condor-mpi clean --dry-run\ncondor-mpi clean --replaced 412"
    parser = Parser("clean", __doc__, example)
    parser.add_argument(
        "names", metavar="JOB_OR_PATH", nargs="*", help="only these jobs, or files in their records"
    )
    parser.add_argument("--replaced", action="store_true", help="also remove replaced files")
    parser.add_argument("--undelivered", action="store_true", help="also remove undelivered output")
    parser.add_argument("--dry-run", action="store_true", help="only show what would go")
    parser.add_json_option()
    arguments = parser.parse_intermixed_args(argv)

    from condor_mpi.access.records import cleaning

    kinds = [kind for kind in (cleaning.REPLACED, cleaning.UNDELIVERED) if getattr(arguments, kind)]
    found = cleaning.leftovers(Path.cwd(), arguments.names, kinds)
    for leftover in found:
        if not (leftover.kept or arguments.dry_run):
            cleaning.remove(leftover)
    gone = "would be removed" if arguments.dry_run else "removed"
    if arguments.json:
        print_json(found)
    elif found:
        fates = (f"kept: {one.kept}" if one.kept else gone for one in found)
        rows = [
            (printable(one.job), one.kind, one.files, format_size(one.bytes), fate)
            for one, fate in zip(found, fates)
        ]
        print_table(("JOB", "WHAT", "FILES", "SIZE", ""), rows)
    else:
        note("there is nothing to remove.")
    return 0
