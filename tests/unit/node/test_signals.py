"""Warning signals and suspension reach the ranks, and nothing else."""

import os
import subprocess
from signal import SIGCONT, SIGSTOP, SIGTERM

from support import wait_until

from condor_mpi.process import children, tree


def test_a_script_that_dies_of_a_stop_does_not_have_its_program_hung_up(monkeypatch):
    """`timeout` makes a process group, which the script's death leaves orphaned."""
    program = "trap 'echo hung up; exit' HUP; echo ready; read line; echo $line"
    command = ["sh", "-c", 'timeout 60 sh -c "$0"; exit', program]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    older = {member.pid for member in tree.descendants()}
    with subprocess.Popen(command, start_new_session=True, **pipes) as script:
        assert script.stdout.readline() == "ready\n"
        family = [member for member in tree.descendants() if member.pid not in older]
        for member in family:
            os.kill(member.pid, SIGSTOP)
            wait_until(member.at_rest)
        script.send_signal(SIGTERM)

        def send_and_be_slow(pid, number):
            send(pid, number)
            if (pid, number) == (script.pid, SIGCONT):
                script.wait()

        send = children.send
        monkeypatch.setattr(children, "send", send_and_be_slow)
        tree.thaw(family)
        assert script.communicate("saved\n")[0] == "saved\n"
