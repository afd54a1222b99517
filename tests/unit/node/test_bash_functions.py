"""Bash's `mpirun` function leaves a script as a program of that name would."""

import os
import subprocess

import pytest

from condor_mpi.node.script import bash_functions

each_mode = pytest.mark.parametrize("options", ["", "-eu -o posix", "-m"])
SCRIPTS = [
    "finish() { mpirun sh -c 'exit 3' | cat || exit 1; echo wrong; }; trap finish EXIT",
    "(trap 'mpirun true; echo $?' EXIT; exit 4) & wait $! || echo $?",
    "([[ T30 =~ T([0-9]+) ]]; mpirun true; echo ${BASH_REMATCH[1]}) & wait",
    "echo T3 | while read -r c; do [[ $c =~ T(.) ]]; mpirun true; echo ${BASH_REMATCH[1]}; done",
    "sleep 60 & (mpirun true; kill $!; echo inherited) & wait $!",
    "(sleep 60 & disown; mpirun true; kill $!; echo own) & wait $!",
    "trap '' HUP TERM; (mpirun sh -c 'kill $PPID; kill -HUP $PPID; echo ran'; echo after) & wait",
    "trap '' USR1; (mpirun true; kill -USR1 $BASHPID; echo ignored) & wait $!",
    "(mpirun true; kill -USR2 $BASHPID; echo wrong) & wait $! || echo $?",
    "(trap 'echo own trap' TERM; mpirun sh -c 'kill $PPID; echo ran'; echo after) & wait $!",
    "(mpirun true; x=1; : | x=2; echo $x; shopt lastpipe || :) & wait $!",
    "(shopt -s lastpipe; mpirun true; shopt lastpipe) & wait $!",
    "set -a; mpirun sh -c 'env | grep ^_cm; echo $1' - 'a  b' & wait $!",
    "mpirun sh -c 'cat; echo error >&2; exit 7' <<<fed 2>&1 & wait $! || echo $?",
    "{ echo piped | mpirun cat | mpirun cat; } & wait $!",
    "ulimit -n 90; mpirun echo ran & wait $!",
    "mpirun sh -c 'exit 3' >&- & wait $!",
    "IFS=0123456789; (mpirun false || echo failed) & wait",
]


def run(folder, script, variables):
    (folder / "mpirun").write_text('#!/bin/sh\nexec "$@"\n')
    (folder / "mpirun").chmod(0o755)
    environment = {"PATH": f"{folder}:{os.environ['PATH']}", **variables}
    command = ["env", "--default-signal", "bash", "-c", script]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=30)
    return done.returncode, done.stdout


@each_mode
@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_ends_and_prints_as_with_a_program(tmp_path, options, script):
    script = f"set -o pipefail {options}; {script}"
    expected = run(tmp_path, script, {})
    assert expected != (0, "")
    assert run(tmp_path, script, bash_functions.variables(str(tmp_path))) == expected


@each_mode
def test_a_killed_subshell_waits_for_the_launcher_and_then_runs_its_exit_trap(tmp_path, options):
    launcher = "trap 'sleep 0.2; echo saved; exit' TERM; : >ready; while :; do sleep 0.05; done"
    script = f"""set -o pipefail {options}; cd {tmp_path}
(trap 'echo cleaned >&2' EXIT; mpirun sh -c "{launcher}"; echo wrong) 2>&1 &
until [ -e ready ]; do sleep 0.05; done
kill $!; wait $!"""
    functions = bash_functions.variables(str(tmp_path))
    assert run(tmp_path, script, functions) == (143, "saved\ncleaned\n")
