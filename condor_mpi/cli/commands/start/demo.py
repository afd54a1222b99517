"""Run an MPI example on three nodes of a private HTCondor pool.

The demo starts a pool of its own, generates a wrapper, submits a program that computes pi, checks
the result and stops the pool. HTCondor, an MPI and mpi4py are fetched if they are not installed.
"""

from __future__ import annotations

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from condor_mpi.cli.display.text import print_json, print_table
from condor_mpi.cli.parser import Parser
from condor_mpi.model.errors import UsageError
from condor_mpi.pool.plan import make_plan

if TYPE_CHECKING:
    from condor_mpi.pool.demo.demo_job import Result
    from condor_mpi.pool.plan import Plan


def main(argv: list[str]) -> int:
    parser = Parser("demo", __doc__, "condor-mpi demo --keep my-first-job")
    parser.add_argument(
        "--keep",
        metavar="DIR",
        type=Path,
        help="run the job in DIR, a new or empty folder, and leave its files there",
    )
    parser.add_argument(
        "--mpi-prefix",
        metavar="DIR",
        help="the MPI to use (default: that of your PATH, else a fetched MPICH)",
    )
    parser.add_json_option("print the result as JSON")
    options = parser.parse_args(argv)
    kept = options.keep and _empty_folder(options.keep)

    from dataclasses import asdict

    from condor_mpi.cli.display.pool import software
    from condor_mpi.cli.display.steps import Steps
    from condor_mpi.cli.interrupts import unwind_on_termination
    from condor_mpi.pool import lifecycle
    from condor_mpi.pool.demo import demo_job
    from condor_mpi.pool.software import mpi4py_binding

    unwind_on_termination()
    steps = Steps()
    plan = make_plan(steps, options.mpi_prefix)
    plan, variables = mpi4py_binding.bind(plan, options.mpi_prefix is None, steps)
    with lifecycle.temporary_pool(plan, steps) as pool:
        folder = kept or _empty_folder(pool.folder / "job")
        with steps.step(f"Running the job on {plan.nodes} nodes"):
            submit_file = demo_job.write_job(folder, plan, variables)
            result = demo_job.run_job(pool, folder)

    if options.json:
        print_json({**asdict(result), "error": result.error, **software(plan)})
    else:
        _show(plan, submit_file, result, kept)
    return 0


def _empty_folder(path: Path) -> Path:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{path} is not an empty folder; give --keep a new name.")
    path.mkdir(parents=True, exist_ok=True)
    return path.resolve()


def _show(plan: Plan, submit_file: str, result: Result, kept: Path | None) -> None:
    from condor_mpi.cli.display.pool import describe_software

    print(f"\nA private pool of {plan.nodes} nodes, with\n{describe_software(plan)}")
    print("\nran this submit file, whose executable comes from `condor-mpi wrapper`:\n")
    print(textwrap.indent(submit_file, "  "))
    print("Each rank integrated 4 / (1 + x^2) over a part of [0, 1], and MPI summed the parts:\n")
    print_table(
        ("rank", "node", "slot", "from", "to", "integral"),
        [
            (p.rank, p.node, p.slot, f"{p.start:.3f}", f"{p.end:.3f}", f"{p.part:.12f}")
            for p in result.ranks
        ],
    )
    print(f"\n  pi = {result.pi:.12f}, off by {result.error:.1e}\n")
    if kept:
        print(f"The pool is stopped. The job's files are in {kept}")
    else:
        print("The pool is stopped. `condor-mpi demo --keep DIR` leaves the job's files in DIR.")
    print("`condor-mpi pool up` starts a pool for jobs of your own.")
