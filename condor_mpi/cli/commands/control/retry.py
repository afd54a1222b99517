"""Queue an array's failed tasks again.

That includes those that were removed or never ran. They get the inputs as they are now, and the
array keeps its id.
"""

from condor_mpi.cli.display.text import note, print_json, printable
from condor_mpi.cli.parser import Parser
from condor_mpi.model.values import plural, shown, some


def main(argv: list[str]) -> int:
    parser = Parser("retry", __doc__, "condor-mpi retry 412")
    parser.add_argument("array", metavar="ID", help="the array's id")
    parser.add_json_option()
    arguments = parser.parse_args(argv)
    from condor_mpi.access.study.array import Array

    values = (array := Array(arguments.array)).retry()
    if arguments.json:
        print_json({"array": array.id, "values": values})
    queued = f"queued {plural(len(values), 'task')} of array {array.id} again"
    none = f"array {array.id} has no failed task."
    note(printable(f"{queued}: {some(map(shown, values))}." if values else none))
    return 0
