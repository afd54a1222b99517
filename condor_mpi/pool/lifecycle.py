"""Start and stop pools.

A user has one standing pool on each host, from `up` to `down`. Each demo has a temporary pool of
its own beside it, so demos disturb neither that pool nor each other. A pool that is not up has
nothing worth keeping: whoever finds its folder clears it away.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from condor_mpi.model.errors import CondorMpiError, UsageError
from condor_mpi.pool import control, processes
from condor_mpi.pool.commands import CommandError
from condor_mpi.pool.configure import configure
from condor_mpi.pool.folders import locked, state_folder
from condor_mpi.pool.handle import PLAN_FILE, STANDING_FOLDER, Pool, standing_pool
from condor_mpi.pool.plan import Plan, make_plan
from condor_mpi.pool.progress import Progress
from condor_mpi.pool.waiting import polls

_START_TIMEOUT = 90
_STOP_TIMEOUT = 20
_TEMPORARY = "temporary-"


def up(progress: Progress, mpi_prefix: str | None, nodes: int | None, cpus: int | None) -> Pool:
    """Return the user's pool, which is started unless it is up."""
    state = state_folder()
    with locked(state, progress):
        pool = standing_pool()
        if pool:
            _refuse_change(pool.plan, mpi_prefix, nodes, cpus)
            progress.note("the pool is already up.")
            return pool
        plan = make_plan(progress, mpi_prefix)
        plan = replace(plan, nodes=nodes or plan.nodes, cpus=cpus or plan.cpus)
        pool = Pool(state / STANDING_FOLDER, plan)
        _clear(pool.folder)
        pool.folder.mkdir(mode=0o700)
        try:
            with progress.step("Starting the pool"):
                keeper = _launch(pool, control.create(pool.folder), temporary=False)
                _await_ready(pool)
            (pool.folder / "plan.new").write_text(pool.plan.to_json())
            assert keeper.stdin
            keeper.stdin.write(b"stay\n")
            keeper.stdin.close()
            (pool.folder / "plan.new").rename(pool.folder / PLAN_FILE)
        except BaseException:
            _clear(pool.folder)
            raise
    return pool


def down(progress: Progress) -> bool:
    """Stop the user's pool, its jobs included, and return whether it was up."""
    state = state_folder()
    with locked(state, progress):
        _clear_abandoned(state)
        if not control.is_kept(state / STANDING_FOLDER):
            _clear(state / STANDING_FOLDER)
            return False
        with progress.step("Stopping the pool"):
            _clear(state / STANDING_FOLDER)
    return True


@contextmanager
def temporary_pool(plan: Plan, progress: Progress) -> Iterator[Pool]:
    """Run a pool for the length of the block, or of this process, whichever ends first."""
    state = state_folder()
    with locked(state, progress):
        _clear_abandoned(state)
        pool = Pool(Path(tempfile.mkdtemp(prefix=_TEMPORARY, dir=state)), plan)
        pipe = control.create(pool.folder)
    keeper = None
    try:
        with progress.step("Starting the pool"):
            keeper = _launch(pool, pipe, temporary=True)
            _await_ready(pool)
        yield pool
    finally:
        try:
            with progress.step("Stopping the pool"):
                _clear(pool.folder)
        finally:
            if keeper:
                keeper.communicate()


def _refuse_change(plan: Plan, mpi_prefix: str | None, nodes: int | None, cpus: int | None) -> None:
    same_mpi = mpi_prefix is None or Path(mpi_prefix).resolve() == plan.mpi.prefix.resolve()
    if not same_mpi or nodes not in (None, plan.nodes) or cpus not in (None, plan.cpus):
        raise UsageError(
            f"the pool is already up with --nodes {plan.nodes} --cpus {plan.cpus}"
            f" --mpi-prefix {plan.mpi.prefix}.",
            next_step="to change it, run `condor-mpi pool down` first, which ends its jobs.",
        )


def _launch(pool: Pool, pipe: int, temporary: bool) -> subprocess.Popen[bytes]:
    """Configure the pool and start its keeper, which gets the control pipe `pipe`.

    The keeper stops the pool when its stdin closes, unless something was written there first.
    """
    master = [*pool.plan.account.enter, str(pool.plan.htcondor.prefix / "sbin/condor_master"), "-f"]
    to_remove = str(pool.folder) if temporary else ""
    try:
        configure(pool)
        with (pool.folder / "log/KeeperLog").open("wb") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "condor_mpi.pool.keeper", str(pipe), to_remove, *master],
                cwd=Path(__file__).parents[2],  # so that `-m` finds this very package
                env={**pool.environment(), processes.MARK: str(pool.folder)},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[pipe],
                start_new_session=True,
            )
    except CommandError as error:
        raise _did_not_start(pool, f"it has no credentials.\n{error.evidence}") from None
    finally:
        os.close(pipe)


def _await_ready(pool: Pool) -> None:
    missing = ""
    for _ in polls(_START_TIMEOUT, interval=0.1):
        if not control.is_kept(pool.folder):
            raise _did_not_start(pool, "HTCondor's master ended.")
        try:
            count = len(pool.slots())
            missing = f"{count} of {pool.plan.nodes} nodes had reported."
            if count == pool.plan.nodes:
                pool.jobs()
                return
        except CommandError as error:
            missing = f"HTCondor did not answer.\n{error.evidence}"
    raise _did_not_start(pool, f"after {_START_TIMEOUT} s, {missing}", "StartLog", "SchedLog")


def _did_not_start(pool: Pool, reason: str, *logs: str) -> CondorMpiError:
    ends = pool.log_ends("KeeperLog", "MasterLog", *logs)
    return CondorMpiError(
        f"the pool did not start: {reason}\n{ends}".rstrip(),
        next_step=f"check that the HTCondor in {pool.plan.htcondor.prefix} is whole and that"
        f" {pool.folder.parent} has free space; XDG_STATE_HOME moves the pool elsewhere.",
    )


def _clear_abandoned(state: Path) -> None:
    for folder in state.glob(f"{_TEMPORARY}*"):
        if not control.is_kept(folder):
            _clear(folder)


def _clear(folder: Path) -> None:
    """Stop all processes of the pool in `folder`, even if its keeper is gone. Remove the folder."""
    if not folder.exists():
        return
    control.dismiss(folder, _STOP_TIMEOUT)
    survivors = processes.kill_all(lambda: processes.marked(folder))
    if survivors:
        ids = ",".join(map(str, survivors))
        raise CondorMpiError(
            f"processes of the pool in {folder} did not end on SIGKILL.",
            next_step=f"see what they wait for with `ps -o pid,stat,wchan,cmd -p {ids}`, then run"
            " `condor-mpi pool down`.",
        )
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # a job left a folder without write permission
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    with suppress(OSError):
                        path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
