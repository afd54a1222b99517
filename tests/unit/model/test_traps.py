"""Which signals a script's text may handle."""

from signal import SIGUSR1

import pytest

from condor_mpi.model.commands.traps import may_trap


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("trap save USR1", True),
        ("trap '\n  save\n' TERM sigusr1", True),
        (f"trap save 15 {SIGUSR1.value}", True),
        ('for name in USR1 USR2; do trap save "$name"; done', True),
        ("name=USR1; trap save $name", True),
        ('names="USR1 TERM"; trap save $names', True),
        ("cat <<END\nit's on\nEND\ntrap 'save now' USR1", True),
        ("""echo "send USR1 to save"; mpirun sh -c 'trap save USR1; work'""", False),
        ("trap save SIGUSR{1,2}", True),
        ("eval 'trap save USR1'", True),
        ("trap 'echo USR1' EXIT; app --checkpoint-on USR1 /usr1/data; sleep 10", False),
        ("#SBATCH --signal=B:USR1@60\ntrap tidy EXIT # not USR1", False),
        ("trap tidy EXIT; kill -USR1 $!; kill -s SIGUSR1 $!; timeout --signal=USR1 5 x", False),
        (f"trap save USR2\nsleep {SIGUSR1.value}", False),
    ],
)
def test_only_a_script_that_names_a_signal_may_trap_it(script, expected):
    assert may_trap(script, SIGUSR1) is expected
