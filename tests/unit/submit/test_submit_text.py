"""What `submit` works out and writes, without a pool."""

import io
import os
import re
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.strategies import WORDS

import condor_mpi
from condor_mpi.access.errors import ScheddError
from condor_mpi.access.htcondor import slots
from condor_mpi.access.htcondor.fit import explain_among
from condor_mpi.access.htcondor.schedd import bindings
from condor_mpi.access.submit import carried_mpi, submission
from condor_mpi.access.submit_file.restarts import REQUEUE, restart_policy
from condor_mpi.access.submit_file.submit_text import quote_arguments, quote_files
from condor_mpi.model.errors import UsageError


def as_htcondor_reads(value):
    """condor_submit's own macro expansion, then the schedd's."""
    text = bindings().Submit(f"x = expanded\nkey = {value}\n").expand("key")
    assert "$$(" not in text.replace("$$(DOLLARDOLLAR)", "")
    return text.replace("$$(DOLLARDOLLAR)", "$$")


@given(st.lists(WORDS, min_size=1, max_size=4))
def test_any_arguments_survive_the_submit_language(words):
    inner = as_htcondor_reads(quote_arguments(words))[1:-1]
    assert '"' not in inner.replace('""', "")
    quotation = r"'((?:[^']|'')*)'"
    found = re.finditer(rf"(?:{quotation}|[^\s'])+", inner.replace('""', '"'))
    assert [re.sub(quotation, lambda q: q[1].replace("''", "'"), w[0]) for w in found] == words


@given(st.lists(WORDS.filter(bool), min_size=1, max_size=3))
def test_any_file_names_survive_or_are_refused_by_name(names):
    try:
        value = quote_files(names)
    except UsageError as error:
        assert any(name in str(error) or repr(name)[1:-1] in str(error) for name in names)
    else:
        listed = as_htcondor_reads(value).strip('"').split(",")
        assert [name.strip() for name in listed] == names


@pytest.fixture
def plan(tmp_path, monkeypatch):
    def unreachable(*arguments):
        raise ScheddError("no pool")

    monkeypatch.setattr(slots, "read_slots", unreachable)
    monkeypatch.setattr(submission.condor_submit, "preview", unreachable)
    monkeypatch.setattr(submission, "site_options", list)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "job").mkdir()
    monkeypatch.chdir(tmp_path / "job")
    for name in ("solver", "in.dat", "a,b", "../in.dat"):
        (tmp_path / "job" / name).touch()
    return condor_mpi.Submission


def test_submit_file_is_readable(plan):
    job = plan(["./solver", "in.dat", "a b"], nodes=3, cpus=4, options=["--checkpoint", "r*"])
    assert job.write().read_text() == EXPECTED
    assert os.access("solver.wrapper", os.X_OK)


EXPECTED = f"""\
# Written by condor-mpi {condor_mpi.__version__}. The wrapper's --help shows its options.
universe = parallel
machine_count = 3
batch_name = solver
executable = solver.wrapper
arguments = "./solver in.dat 'a b'"

# For each node. The layout: 12 ranks on 3 nodes (4 per node), 1 thread each.
request_cpus = 4
request_memory = 8G
coresize = 134217728

# All new files and folders end up in this directory, from every node.
should_transfer_files = YES
transfer_input_files = solver, in.dat
preserve_relative_paths = true

# Node 0 collects what all ranks print.
output = solver-$(Cluster).out
error = solver-$(Cluster).err
log = solver-$(Cluster).log

# Without this, some errors would restart the job for ever.
periodic_hold = NumShadowStarts > 100 * (1 + (NumHolds ?: 0)) || HoldReasonCode =?= 3
periodic_hold_reason = "condor-mpi: HTCondor keeps restarting this job; \
`condor-mpi why` gives the causes"
on_exit_remove = CondorMpiRequeue =!= true || ExitCode =?= 0 || NumJobCompletions > 20

queue
"""


@pytest.mark.parametrize(
    ("command", "request_", "why"),
    [
        (["./solver", "a\nb"], {}, r"'a\\nb' holds a line break"),
        (["./solver", "a,b"], {}, "a,b holds a comma"),
        (["./solver"], {"name": "$$(x)"}, "looks like a macro"),
        (["./solver", "in.dat", "../in.dat"], {}, "would both be in.dat"),
        (["./slover"], {}, "./slover was not found"),
        (["mpirun", "-n", "2", "./solver"], {}, "runs mpirun itself"),
        ([], {}, "no program"),
        (["./solver"], {"nodes": None}, "size is missing"),
        (["./solver"], {"nodes": 0}, "whole number"),
        (["./solver"], {"memory": "4"}, "with its unit"),
        (["./solver"], {"name": "a\nqueue"}, "line break"),
        (["./solver"], {"append": ["Queue 5"]}, "sets this itself"),
        (["./solver"], {"append": ["RequestCpus=4"]}, "use -c"),
        (["./solver"], {"append": ["a = b\\"]}, "key = value"),
        (["./solver"], {"options": ["-x", "NOT_SET_HERE"]}, "no such variable"),
        (["./solver"], {"cpus": 2, "options": ["--threads-per-rank", "3"]}, "does not fit"),
        (["./solver"], {"carry_mpi": "."}, "no bin/mpirun"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(plan, command, request_, why):
    with pytest.raises(UsageError, match=why):
        plan(command, **{"nodes": 2, **request_})


@pytest.mark.parametrize("mode", ["--script", "--per-node"])
def test_mpirun_is_the_users_own_affair_where_we_do_not_run_it(plan, mode):
    assert plan(["mpirun", "-n", "2", "./solver"], nodes=2, options=[mode]).command[0] == "mpirun"


@pytest.mark.parametrize(("target", "why"), [("nothing", "to nothing"), ("/usr", "to a folder")])
def test_folder_that_htcondor_could_not_send_is_refused(plan, target, why):
    os.mkdir("case")
    os.symlink(target, "case/link")
    with pytest.raises(UsageError, match=f"case/link cannot be sent: it is a link {why}"):
        plan(["./solver", "case"], nodes=1)


def test_own_directory_and_its_parents_are_never_sent(plan):
    job = plan(["./solver", ".", "..", "/", os.getcwd(), "x" * 5000], nodes=1)
    assert job.inputs == ["solver"] and job.command[1:5] == [".", "..", "/", "."]


@pytest.mark.parametrize(
    ("request_", "options", "size"),
    [
        ({"nodes": 3}, "-n 12", (3, 4)),
        ({"nodes": 2}, "--ranks-per-node 2 --threads-per-rank 4", (2, 8)),
        ({"cpus": 8}, "-n 6 --threads-per-rank 2", (2, 8)),
        ({"nodes": 2}, "--per-node", (2, 1)),
    ],
)
def test_missing_size_follows_from_the_layout(plan, request_, options, size):
    job = plan(["./solver"], options=options.split(), **request_)
    assert (job.nodes, job.cpus) == size


def test_mistakes_in_python_calls_are_type_errors(plan):
    with pytest.raises(TypeError, match=r"\['./solver', 'in.dat'\]"):
        plan("./solver in.dat", nodes=1)
    with pytest.raises(TypeError, match="'node'"):
        plan(["./solver"], node=1)


def test_installed_wheel_is_carried_without_the_rest_of_its_environment(tmp_path, monkeypatch):
    about = tmp_path / "lib/python3/site-packages/mpich-5.dist-info"
    about.mkdir(parents=True)
    (about / "METADATA").write_text("Name: mpich\nVersion: 5\n")
    (about / "RECORD").write_text("../../../bin/mpirun,,\n../../libmpi.so.12,,\n")
    (tmp_path / "bin").mkdir()
    for name in ("bin/mpirun", "bin/python", "lib/libmpi.so.12"):
        (tmp_path / name).touch(0o755)
    monkeypatch.syspath_prepend(about.parent)
    carried_mpi.CarriedMpi("mpich", tmp_path).pack(packed := io.BytesIO())
    with tarfile.open(fileobj=io.BytesIO(packed.getvalue())) as archive:
        assert archive.getnames() == ["bin/mpirun", "lib/libmpi.so.12"]


@pytest.mark.parametrize(
    ("ad", "leaves"),
    [
        ("ExitCode = 125; NumJobCompletions = 1", True),
        ("ExitCode = 125; NumJobCompletions = 20; CondorMpiRequeue = true", False),
        ("NumJobCompletions = 1; CondorMpiRequeue = true", False),
        ("ExitCode = 125; NumJobCompletions = 21; CondorMpiRequeue = true", True),
        ("ExitCode = 0; NumJobCompletions = 2; CondorMpiRequeue = true", True),
    ],
)
def test_requeueing_ends_even_if_no_wrapper_clears_the_flag(ad, leaves):
    assert bindings().classad.ClassAd(f"[Leaves = {REQUEUE}; {ad}]").eval("Leaves") is leaves


def slot(name, text):
    return slots.as_slot(bindings().classad.ClassAd(f'[Name = "{name}"; Memory = 4096; {text}]'))


def fit(job, *pool):
    problem = explain_among(bindings().classad.ClassAd(f"[RequestCpus = 2; {job}]"), pool)
    return problem and str(problem)


def test_busy_partitionable_slot_counts_with_its_whole_size():
    busy = slot("a", "PartitionableSlot = true; Cpus = 0; TotalSlotCpus = 8")
    assert fit("MinHosts = 4; Requirements = TARGET.Cpus >= RequestCpus", busy) is None
    assert "room for 4" in fit("MinHosts = 5", busy)


def test_job_must_fit_in_one_scheduling_group_if_it_asks_to():
    pool = [slot(name, f'Cpus = 2; ParallelSchedulingGroup = "{name}"') for name in "aab"]
    assert fit("MinHosts = 3", *pool) is None
    assert "2 in one scheduling group" in fit(
        "MinHosts = 3; WantParallelSchedulingGroups = true", *pool
    )


def test_requirement_that_no_slot_meets_is_named():
    job = 'Requirements = (Cpus > 1 && (Name == "x && y" || Fast)) && Memory > 1'
    assert 'requirement (Name == "x && y" || Fast) is met by none' in fit(job, slot("a", "Cpus=2"))


@pytest.mark.parametrize(("own", "ours"), [("1", False), ("true", False), ("Unset > 1", True)])
def test_a_hold_by_the_users_own_policy_does_not_get_our_reason(own, ours):
    reason = bindings().classad.ExprTree(restart_policy(5, own)["periodic_hold_reason"]).eval()
    assert ("keeps restarting" in str(reason)) == ours
