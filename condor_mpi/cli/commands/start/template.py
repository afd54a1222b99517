"""List or print commented submit files to start from."""

from __future__ import annotations

from condor_mpi.access.submit_file.templates import find_template, summary, templates
from condor_mpi.cli.display.text import print_json
from condor_mpi.cli.parser import Parser


def main(argv: list[str]) -> int:
    parser = Parser("template", __doc__, "condor-mpi template basic > job.sub")
    parser.add_argument("name", metavar="NAME", nargs="?", help=", ".join(templates()))
    parser.add_json_option()
    arguments = parser.parse_args(argv)
    paths = templates().values() if arguments.name is None else [find_template(arguments.name)]
    found = [
        {"name": path.stem, "summary": summary(path), "text": path.read_text(encoding="utf-8")}
        for path in paths
    ]
    if arguments.json:
        print_json(found if arguments.name is None else found[0])
    elif arguments.name is None:
        print("\n".join(f"{one['name']:<12}{one['summary']}" for one in found))
    else:
        print(found[0]["text"], end="")
    return 0
