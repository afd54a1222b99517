"""The conventions that every command keeps."""

import os
import subprocess
import sys

import pytest

import condor_mpi
from condor_mpi.cli import command_sources, main, summary

CLI = [sys.executable, "-m", "condor_mpi"]
REPORTING = {"doctor", "import", "ls", "report", "status", "submit", "template", "why"}
each_command = pytest.mark.parametrize("command", command_sources())


def run(*words, **options):
    return subprocess.run([*CLI, *words], capture_output=True, text=True, **options)


def one_line(done, code=125):
    assert (done.returncode, done.stdout) == (code, "")
    assert done.stderr.startswith("condor-mpi: ") and done.stderr.count("\n") == 1
    return done.stderr


@each_command
def test_help_has_an_example_and_loads_nothing_heavy(command):
    done = run(command, "--help", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0 and "\x1b" not in done.stdout
    assert f"condor-mpi {command}" in done.stdout.partition("\nexample")[2]
    assert "--json" in done.stdout or command not in REPORTING
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in loaded or command == "kept"
    assert not loaded & {"htcondor2", "classad2", "rich", "psutil", "tenacity"}


@each_command
def test_unknown_option_gives_one_line(command, capsys):
    code = main([command, "--no-such-option"])
    assert "--help" in one_line(subprocess.CompletedProcess([], code, *capsys.readouterr()))


def test_top_level_lists_every_command_and_the_version():
    listed = run("--help").stdout
    assert all(
        f"  {name:<12}{summary(path)}\n" in listed for name, path in command_sources().items()
    )
    assert run("--version").stdout == f"condor-mpi {condor_mpi.__version__}\n"
    assert "Did you mean submit?" in one_line(run("sumbit"))
    assert "Did you mean --memory?" in one_line(run("submit", "--mem", "4G", "true"))
    assert run("help", "submit").stdout == run("submit", "--help").stdout


def test_closed_pipe_gives_one_line():
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run([*CLI, "template", "basic"], stdout=write, stderr=subprocess.PIPE)
    os.close(write)
    assert (done.returncode, done.stderr.count(b"\n")) == (141, 1)


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("sub", ["submit"]),
        ("submit --mpi-p", ["--mpi-prefix"]),
        ("submit -N 2 --dry", ["--dry-run"]),
        ("submit ./sol", []),
        ("template h", ["hybrid"]),
        ("pool u", ["up"]),
        ("pool up --no", ["--nodes"]),
    ],
)
def test_bash_completes(line, offered):
    script = (
        f'condor-mpi() {{ {" ".join(CLI)} "$@"; }}; eval "$(condor-mpi completion bash)"\n'
        f"COMP_WORDS=(condor-mpi {line}); COMP_CWORD={len(line.split())}\n"
        '_condor_mpi; echo "${COMPREPLY[@]}"'
    )
    assert subprocess.check_output(["bash", "-c", script], text=True).split() == offered


def test_every_public_name_exists_and_is_documented():
    assert all(getattr(condor_mpi, name).__doc__ for name in condor_mpi.__all__)
    with pytest.raises(AttributeError):
        condor_mpi.sumbit  # noqa: B018
