"""Fixtures, and the rules for which tests run where."""

from __future__ import annotations

import contextlib
import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")  # so that the harness's assertions show their values

from support import CONDA_MPIS, MPIS, Pool  # noqa: E402
from support.software.image import STABLE, SUITE, TESTING  # noqa: E402

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=50,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")

Pool.watch_loop = True
_POOLS = pytest.StashKey[list]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    _fail_skip_in_ci(report)
    if report.failed and call.when == "call":
        for pool in item.stash.get(_POOLS, []):
            with contextlib.suppress(Exception):
                report.sections.append(("HTCondor's logs", pool.daemon_logs(40)))
            for job in pool.jobs:
                if f"== job {job.id} " not in str(call.excinfo and call.excinfo.value):
                    # An error in a hook would end the whole run.
                    with contextlib.suppress(Exception):
                        report.sections.append((f"job {job.id}", job.describe()))
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    _fail_skip_in_ci(report)
    return report


def _fail_skip_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"No test may skip in CI. {report.longrepr[2]}"


@pytest.fixture(scope="session")
def needs_root():
    if os.geteuid() != 0:
        pytest.skip("a multi-host pool needs root, for its namespaces and mounts")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_suites"):
        metafunc.parametrize("suite", [STABLE, TESTING])


@pytest.fixture
def suite():
    """The Debian suite of the test's pools."""
    return SUITE


@pytest.fixture(scope="session")
def _standing_pool(needs_root):
    """Give a function that returns this worker's ordinary pool, new if the last will not do."""
    current = None

    def get(suite):
        nonlocal current
        if current is None or current.damaged or current.suite != suite:
            stack.close()
            current = stack.enter_context(Pool(suite=suite))
        return current

    with contextlib.ExitStack() as stack:
        yield get


@pytest.fixture
def pool(request, _standing_pool, suite):
    """Three execute hosts, each with two static slots of two CPUs, and an empty queue."""
    pool = _standing_pool(suite)
    request.node.stash.setdefault(_POOLS, []).append(pool)
    yield pool
    pool.reset()


@pytest.fixture
def make_pool(request, needs_root, suite):
    """Give a function that boots a pool for this test alone; it takes `Pool`'s arguments."""

    def make(*arguments, **options):
        pool = stack.enter_context(Pool(*arguments, suite=suite, **options))
        request.node.stash.setdefault(_POOLS, []).append(pool)
        return pool

    with contextlib.ExitStack() as stack:
        yield make


@pytest.fixture
def job_dir(pool):
    return pool.workdir()


@pytest.fixture(params=[mpi.name for mpi in CONDA_MPIS])
def mpi(request, needs_root):
    return MPIS[request.param]


@pytest.fixture(params=list(MPIS))
def any_mpi(request, needs_root):
    return MPIS[request.param]
