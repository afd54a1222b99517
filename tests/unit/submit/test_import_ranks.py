"""`import` keeps the number of ranks where it can read it, and says so where it cannot."""

import pytest

from condor_mpi.access.submit_file.importing import convert
from condor_mpi.access.submit_file.syntax import statements
from condor_mpi.model.errors import UsageError

START = "#!/bin/sh\n[ $_CONDOR_PROCNO = 0 ] || exit\nPROGRAM=$1\nshift\n"
CPUS = 'N=$(condor_q -jobads "$_CONDOR_JOB_AD" -af RequestCpus)\n'
HOST_FILE = """USE_OPENMP={}
for n in 0 1; do
  if $USE_OPENMP; then echo "$n slots=1" >>hosts; else echo "$n slots=$N" >>hosts; fi
done
mpirun -v --prefix $MPDIR -hostfile hosts $PROGRAM $@ &"""


def imported(folder, script, lines="", arguments="solver"):
    if script is not None:
        (folder / "openmpiscript").write_text(script)
    old = (
        f"executable = openmpiscript\narguments = {arguments}\nmachine_count = 3\n"
        f"transfer_input_files = solver, env.sh, mpi.sh\n{lines}\nqueue\n"
    )
    text, notes = convert(old, str(folder / "old.sub"))
    values = {one.key: one.value for one in statements(text)}
    return values["arguments"], " ".join(note.text for note in notes)


@pytest.mark.parametrize(
    ("launch", "lines", "options", "size"),
    [
        ("mpirun -n $_CONDOR_NPROCS -hostfile m $PROGRAM $@", "", "--ranks-per-node 1", 3),
        (CPUS + "mpirun -np $(($_CONDOR_NPROCS * $N)) $PROGRAM", "", "--ranks-per-node 2", 6),
        (CPUS + HOST_FILE.format("false"), "", "--ranks-per-node 2", 6),
        (CPUS + HOST_FILE.format("false"), "request_cpus = 0", "--ranks-per-node 1", 3),
        (CPUS + HOST_FILE.format("true"), "", "--ranks-per-node 1 --threads-per-rank 2", 3),
        ("mpiexec -ppn ${PPN:-1} $PROGRAM", 'environment = "PPN=4 A=b"', "--ranks-per-node 4", 12),
        (
            "ALL=`expr $_CONDOR_NPROCS \\* $PPN`\nmpirun -n $ALL $PROGRAM",
            "environment = A=b;PPN=2",
            "--ranks-per-node 2",
            6,
        ),
        ("mpirun -n 5 $PROGRAM", "", "-n 5", 5),
    ],
)
def test_a_plain_mpirun_line_decides(tmp_path, launch, lines, options, size):
    arguments, said = imported(tmp_path, START + launch, f"request_cpus = 2\n{lines}")
    assert arguments == f"{options} solver"
    assert f"as before, the job runs {size} ranks" in said


@pytest.mark.parametrize(
    ("launch", "lines"),
    [
        (None, ""),
        (None, "request_cpus = 0"),
        ("mpirun -ppn $PPN $PROGRAM", ""),
        ("mpirun -ppn ${PPN:-1} $PROGRAM", "getenv = true"),
        ("mpirun $OPTIONS $PROGRAM", ""),
        ("N=$_CONDOR_NPROCS; let N*=4\nmpirun -n $N $PROGRAM", ""),
        ("N=2; . /etc/site.conf; mpirun -npernode $N $PROGRAM", ""),
        ("N=1\n[ -z $X ] || N=2\nmpirun -ppn $N $PROGRAM", ""),
        ("mpirun -n $(wc -l <hosts) $PROGRAM", ""),
        ("mpirun -hostfile hosts $PROGRAM", ""),
    ],
)
def test_otherwise_it_says_that_it_cannot_tell_and_what_will_run(tmp_path, launch, lines):
    arguments, said = imported(tmp_path, launch and START + launch, lines)
    assert arguments == "--ranks-per-node 1 solver" and "as before" not in said
    assert "cannot tell" in said and "now runs 3 ranks, 1 on each node" in said


@pytest.mark.parametrize("script", ['source "$1"\n[ $_CONDOR_PROCNO = 0 ] && . "$2"', None])
def test_an_environment_script_and_an_mpirun_script_keep_their_parts(tmp_path, script):
    (tmp_path / "env.sh").write_text("module load mpi\n")
    (tmp_path / "mpi.sh").write_text("mpirun ./solver\n")
    arguments, said = imported(tmp_path, script, arguments="env.sh mpi.sh")
    assert (arguments, "cannot tell" in said) == ("--script --setup env.sh mpi.sh", True)


def test_a_script_with_a_program_of_its_own_is_refused(tmp_path):
    with pytest.raises(UsageError, match="it starts cp2k"):
        imported(tmp_path, START + "mpirun -n 2 cp2k $@")


@pytest.mark.parametrize("line", ["$1 : -n 7 b", "$PROGRAM -v $@", "$PROGRAM $@ < in", "-x A=1 $1"])
def test_an_mpirun_line_that_does_more_is_refused(tmp_path, line):
    with pytest.raises(UsageError, match="mpirun line also has"):
        imported(tmp_path, f"{START}mpirun -n 1 {line}")


def test_a_program_that_is_not_transferred_is_pointed_out(tmp_path):
    assert "./other is not in transfer_input_files" in imported(tmp_path, None, "", "./other")[1]
    for arguments, lines in ("solver", ""), ("sh x", ""), ("./b", "should_transfer_files = NO"):
        assert "is not in transfer" not in imported(tmp_path, None, lines, arguments)[1]
