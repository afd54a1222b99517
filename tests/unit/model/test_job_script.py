"""Reading job scripts, srun lines, `a : b` and queue blocks."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_mpi.access.submit.sbatch import with_directives
from condor_mpi.model.ads import split_words
from condor_mpi.model.commands import blocks, slurm
from condor_mpi.model.commands.folders import folders_named, folders_needed
from condor_mpi.model.commands.job_script import JobScript, script_in
from condor_mpi.model.commands.parts import join_parts, split_parts
from condor_mpi.model.errors import UsageError
from condor_mpi.model.launch.layout import usable_cpus
from condor_mpi.model.options import RunOptions
from condor_mpi.model.values import duration_in_words, parse_duration
from condor_mpi.mpi import spawn

DRIVERS = [
    "mpirun ./a",
    'r="got $(srun ./a)"',
    "M=$(which mpirun)\n$M ./a",
    "cd x && time srun -n 2 ./a > log 2>&1",
    "if ! env A=1 mpiexec.hydra -n 2 ./a; then exit; fi",
    'MPI="mpirun -np 4"\n$MPI ./a',
    "${MPIRUN:-mpirun} ./a",
    "for n in 1 2; do\n  timeout 5m mpirun \\\n -n $((n * 2)) ./a &\ndone",
    "# it's a comment\nx=$(mpirun ./a)",
    'echo ${#list} $#; run() { exec mpirun "$@"; }',
    "cat <<'END' >in\nit's text\nEND\nmpirun ./a",
    "timeout -s kill 1h mpirun ./a",
    "env -C run -u omp /usr/bin/time -o spent mpirun ./a",
    "mpirun info in.dat",
]
OF_A_RANK = [
    "exec ./solver",
    "# mpirun -n 4 ./this\nexec ./a # not mpirun",
    "echo 'usage: mpirun ./this'; which mpirun; command -v srun",
    "mpirun --version\n./a",
    "cat <<END\nmpirun ./a\nEND\n./a",
    "MPIRUN=mpirun\n./a --launcher mpirun x",
]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("text", [*DRIVERS, *OF_A_RANK])
def test_a_script_is_a_driver_only_if_a_command_of_it_starts_ranks(text, line_end):
    assert JobScript("s", text.replace("\n", line_end)).is_driver() == (text in DRIVERS)


@pytest.mark.parametrize(
    ("command", "found"),
    [
        ("job", "mpirun a"),
        ("env A=1 bash -eu -o pipefail job", "mpirun a"),
        ("bash -lc 'srun a'", "srun a"),
        ("outer", "bash job\nmpirun a"),
        ("python", None),
        ("binary", None),
        ("sh", None),
    ],
)
def test_the_script_of_a_command_is_found(command, found):
    files = {
        "outer": b"bash job",
        "job": b"mpirun a",
        "python": b"#!/usr/bin/python3\nmpirun a",
        "binary": b"\x7fELF\0",
    }
    script = script_in(shlex.split(command), lambda name: files.get(name, b""))
    assert (script and script.text) == found


@given(st.lists(st.sampled_from([*"'\"\\#$(){}<>;|&= \n`a", "mpirun", "#SBATCH -", "<<E", "env"])))
def test_any_text_is_read_or_refused(pieces):
    script = JobScript("s", "".join(pieces))
    try:
        assert all(script.commands()) and all(name for name, _ in slurm.directives(script))
    except UsageError as error:
        assert error.message.startswith("s has")


def test_srun_takes_its_common_flags_in_every_spelling():
    words = "-lu -n4 --nodes 2 --cpus-per-task=3 --mpi pmix --exclusive --export=ALL,A=b ./a -n 1"
    line = slurm.SrunLine(words.split(), {})
    [segment] = line.segments
    assert (line.label, line.nodes, line.threads, line.environment["A"]) == (True, 2, 3, "b")
    assert (segment.ranks, segment.argv, line.passed) == (4, ["./a", "-n", "1"], [])
    assert slurm.SrunLine(["-ln4", "a"], {}).segments[0].ranks == 4
    with pytest.raises(UsageError, match="--output=x is not supported"):
        slurm.SrunLine(["--output=x", "a"], {})


def test_sbatch_lines_are_defaults_that_the_command_line_overrules():
    text = "#!/bin/sh\r\n#SBATCH -N2 --time 1:30 --mem=500\r\n\r\n#SBATCH -c 2\r\nx\r\n#SBATCH -n 9"
    request, _ = with_directives({}, JobScript("s", text))
    options = ["--time-limit", "90s", "--threads-per-rank", "2"]
    assert request == {"nodes": 2, "memory": "500M", "options": options}
    request, notes = with_directives({"nodes": 5, "memory": "1G"}, JobScript("s", text))
    assert request == {"nodes": 5, "memory": "1G", "options": options[:2]}
    assert notes[1].endswith("not applied: --nodes=2, --mem=500, --cpus-per-task=2.")
    assert with_directives({"gpus": 0}, JobScript("s", "#SBATCH --gres=gpu:2"))[0]["gpus"] == 0
    with pytest.raises(UsageError, match="would run only once"):
        with_directives({}, JobScript("s", "#SBATCH --array=1-9"))


@pytest.mark.parametrize(
    ("text", "words"),
    [("2-00:00:00", "2 days"), ("1-12", "1 day 12 hours"), ("0-1:5", "1 hour 5 minutes")],
)
def test_times_with_days_read_as_in_slurm(text, words):
    assert duration_in_words(parse_duration(text)) == words


@given(st.lists(st.sampled_from([":", "a", "-n", "2", "-x", "A=1", "--label", "--"]), min_size=1))
def test_parts_are_refused_or_keep_every_word(command):
    try:
        parts = split_parts(RunOptions(ranks=1), command)
    except UsageError:
        assert ":" in command
    else:
        assert join_parts(parts) == command and all(part.ranks and part.argv for part in parts)


@given(st.lists(st.text("a' \"")))
def test_an_ads_arguments_are_split_as_htcondor_does(words):
    assert split_words(" ".join("'" + word.replace("'", "''") + "'" for word in words)) == words


def block(nodes=1, inputs=()):
    return blocks.Block(nodes, 1, ["a"], {}, inputs, {"input": ""})


@pytest.mark.parametrize(
    ("sizes", "ads", "meant"),
    [([1, 1], [0, 0], [1, 0]), ([2, 1], [0, 0, 1], [0, 0, 1]), ([1, 2], [0, 1, 0], [1, 1, 0])],
)
def test_node_0_belongs_to_the_block_that_lacks_a_node(sizes, ads, meant):
    assert blocks.blocks_of_nodes(list(map(block, sizes)), ads) == meant


def test_blocks_may_send_other_files_but_not_under_one_name():
    blocks.refuse_sweep([block(inputs=["a", "1/in"]), block(inputs=["a", "b"])])
    with pytest.raises(UsageError, match="`1/in` and `2/in`"):
        blocks.refuse_sweep([block(inputs=["1/in"]), block(inputs=["2/in"])])


@pytest.mark.parametrize(
    ("options", "cpus"),
    [({}, [1, 1]), ({"threads_per_rank": 2}, [2, 2]), ({"ranks": 6}, [4, 8])],
)
def test_larger_slots_are_used_only_on_demand(options, cpus):
    assert usable_cpus([4, 8], [1, 1], RunOptions(**options)) == cpus


def test_folders_are_taken_from_paths_and_from_options_for_output():
    words = ["a/b/c", "data", "in/", "--out=o", "-o", "p/", "K=q/r", "/abs/x", "../up/x", "$V/x"]
    assert folders_named(words) == ["a", "a/b", "o", "p", "q"]


@given(st.lists(st.text("a/ =", min_size=1), max_size=3), st.sampled_from([0, 1]))
def test_a_spawn_request_keeps_its_words_and_gains_its_program(words, first):
    workdir = "/scratch/dir_7/job"
    lines = ["mcmd=spawn", f"execname={workdir}/w", f"argcnt={len(words)}"]
    lines += (f"arg{first + at}={word}" for at, word in enumerate(words))
    lines += "info_key_0=wdir", "info_val_0=sub", "endcmd", ""
    request = spawn.through_shim("\n".join(lines).encode())
    passed = spawn.with_alias(request, workdir)
    fields = dict(line.partition("=")[::2] for line in passed.decode().splitlines())
    arguments = [spawn.without_alias(v, "/b") for k, v in fields.items() if k[3:].isdigit()]
    assert arguments == [*words, "/b/w", "sub"] and fields["argcnt"] == str(len(arguments))
    assert (len(passed), fields["info_val_0"]) == (len(request), "/")


@pytest.mark.parametrize(
    ("mkdir", "needed"),
    [
        ("mkdir -vp run", ["run", "run/1", "runs"]),
        ("mkdir ./run/", ["runs"]),
        ("mkdir run/1", ["run", "runs"]),
        ("mkdir run$n", []),
        ("mkdir other$n", ["run", "run/1", "runs"]),
    ],
)
def test_only_a_folder_that_a_plain_mkdir_may_make_is_left_to_it(mkdir, needed):
    script = JobScript("", f"{mkdir}\n./solver run/1/in -o runs/out.dat")
    assert set(folders_needed(list(script.commands()))) - {"runs/out.dat"} == set(needed)
