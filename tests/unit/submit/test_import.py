"""`condor-mpi import`."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.jobs.submit_file import OLD

from condor_mpi.access.submit_file.importing import convert
from condor_mpi.access.submit_file.syntax import statements
from condor_mpi.cli import main
from condor_mpi.model.errors import UsageError

BASE = "universe = parallel\nexecutable = openmpiscript\narguments = a\nmachine_count = 2\n"


def meaning(text):
    return [(one.key, one.value) for one in statements(text) if one.key]


def imported(lines, end="queue\n", **options):
    return convert(f"{BASE}{lines}\n{end}", "/nowhere/old.sub", **options)


def test_line_ends_and_a_byte_order_mark_change_nothing(tmp_path, capsys):
    def run(data):
        (tmp_path / "old").write_bytes(data)
        assert main(["import", "--json", str(tmp_path / "old")]) == 0
        return json.loads(capsys.readouterr().out)

    clean = run(OLD.encode())
    assert run(OLD.replace("\n", "\r\n").encode("utf-8-sig") + b"\r\n") == clean
    assert [note["line"] for note in clean["notes"] if note["changed"]] == [
        4, 5, 6, 10, 11, 12, 15, 16,
    ]  # fmt: skip
    (tmp_path / "old").write_bytes(OLD.encode("utf-16"))
    assert main(["import", str(tmp_path / "old")]) == 125
    assert "UTF-16" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "note", "becomes"),
    [
        ("universe = MPI", "parallel universe", ("universe", "parallel")),
        ("executable = mp2script", "1 on each node", ("arguments", "--ranks-per-node 1 a")),
        ("request_cpus = $(n)", "$(n) ranks on each", ("arguments", "--ranks-per-node $(n) a")),
        ("arguments = \"a 'b c'\"", "cannot tell", ("arguments", "\"--ranks-per-node 1 a 'b c'\"")),
        ("arguments = -- a -n", "cannot tell", ("arguments", "--ranks-per-node 1 -- a -n")),
        ("arguments = -np 4 a", "given again", ("arguments", "-np 4 a")),
        ("arguments = mpirun -n 2 a", "--script", ("arguments", "--script mpirun -n 2 a")),
        ("arguments = a $(Node)", "CONDOR_MPI_NODE", ("machine_count", "2")),
        ("environment = PATH=/x:$PATH", "no shell reads", None),
        ('environment = "A=1;B=2"', "semicolon", None),
        ('environment = "MPDIR=/x"', "--mpi-prefix", None),
        ("transfer_input_files = a ,mpi.tar.gz", "not unpacked", None),
        ("transfer_output_files = dummy", "no placeholder", None),
        ("output = logs/out", "make the folder logs", None),
        ("log = log.$(NODE)", "one log", None),
        ("input = in.$(node)", "only rank 0", None),
        ("machine_count = 1", "one slot", None),
        ("request_disk = 10", "KiB", None),
        ("request_memory\u00a0= 1G", "retype", None),
        ("ntasks = 8", "Slurm", None),
        ("#SBATCH -N 2", "only a comment", None),
        ("on_exit_remove = ExitCode == 0", "first failed rank", None),
        ("queue 4", "one job with more nodes", None),
        ("request_cpus = 1\nqueue\nrequest_cpus = 2", "one MPI world", ("arguments", "a")),
    ],
)
def test_known_form_gets_its_note(line, note, becomes):
    text, notes = imported(line)
    assert any(note in one.text for one in notes)
    assert not any(note in one.text for one in imported("").notes) or becomes
    key, value = becomes or meaning(line + "\nx=")[0]
    assert dict(meaning(text + "x="))[key] == value or key == "queue"


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("executable = solver", "--replace"),
        ("universe = docker", "apptainer"),
        ("output_destination = s3://x", "chirp"),
        ('transfer_output_remaps = "a = osdf://x"', "URL"),
        ("arguments = -q 3 a", "the old script's"),
        ("request_cpus 4", "key = value"),
    ],
)
def test_form_that_cannot_work_is_refused_with_its_line(line, why):
    with pytest.raises(UsageError, match=rf"(?s)line 5: {re.escape(line)}\n.*{why}.*"):
        imported(line)


@pytest.mark.parametrize(
    "lines",
    [
        "queue 2\nrequest_cpus = 2",
        "queue\narguments = $(arguments) more",
        'queue\n+Site = "far"',
        "queue\nif defined big\nrequest_cpus = 2\nendif",
    ],
)
def test_queue_statements_that_are_not_plain_stay_and_get_a_warning(lines):
    text, notes = imported(lines)
    assert [key for key, _ in meaning(text)].count("queue") == 2
    assert any("Join them" in note.text for note in notes)


def test_macro_with_a_slurm_name_is_left_in_peace():
    assert "Slurm" not in imported("nodes = 2\nmachine_count = $(Nodes)").text


def test_missing_lines_are_added():
    text = convert("arguments = a", "old").text
    assert [key for key, _ in meaning(text)] == [
        "arguments", "executable", "universe", "periodic_hold", "periodic_hold_reason", "queue",
    ]  # fmt: skip
    assert "no machine_count" in text


def test_edited_copy_of_the_script_is_recognised_and_its_edits_are_named(tmp_path):
    script = "module load gcc\nMPDIR=/opt/mpi/bin\nUSE_OPENMP=true\n$_CONDOR_PROCNO\nmpirun $@\n"
    (tmp_path / "go.sh").write_bytes(script.replace("\n", "\r\n").encode())
    old = "executable = go.sh\narguments = a\nrequest_cpus = 4\nqueue\n"
    text, notes = convert(old, str(tmp_path / "old.sub"))
    said = " ".join(note.text for note in notes)
    assert "`module load gcc`" in said and "--mpi-prefix /opt/mpi " in said
    assert ("arguments", "--ranks-per-node 1 --threads-per-rank 4 a") in meaning(text)


_OTHERS = ["", "# note \\", '+Site = "x"', "a @=end\nqueue\n@end", "queue x in (\n1\n)", "queue"]
FILES = st.lists(st.sampled_from([*OLD.replace("\\\n", "\\\r").split("\n"), *_OTHERS])).map(
    lambda lines: "\n".join([*OLD.split("\n")[1:4], *lines]).replace("\r", "\n") + "\n"
)


@given(FILES)
def test_no_line_is_lost_and_each_change_has_a_note(old):
    new = convert(old, "old").text.split("\n")
    rest = iter(line.removeprefix("# was: ") for line in new)
    assert all(line in rest for line in old.split("\n"))
    for before, line in zip(["", *new], new):
        assert not line.startswith("# was: ") or before.startswith(("# condor-mpi", "#  ", "# was"))


@given(FILES)
def test_importing_twice_changes_no_setting(old):
    once = convert(old, "old").text
    assert meaning(convert(once, "old").text) == meaning(once)


@given(FILES, st.sampled_from([str.upper, str.lower, str.swapcase]))
def test_letter_case_changes_nothing(old, recase):
    def result(text):
        new, notes = convert(text, "old")
        return str((meaning(new), notes)).lower()

    assert result(recase(old)) == result(old)


@given(st.lists(st.text("aq=@\\$()#\"'- \t", max_size=12) | st.just("arguments = $(a)")))
def test_any_text_is_converted_or_refused(lines):
    try:
        assert "executable = mpi-wrapper" in imported("\n".join(lines)).text
    except UsageError as error:
        assert re.match(r"\S+, line \d+: ", str(error))
