"""Ctrl-C ends a command, and does not crash it, whatever it is doing."""

import subprocess
import sys

INTERRUPTED = """
import random, signal, classad2
from condor_mpi.cli.interrupts import raise_on
raise_on(signal.SIGALRM, KeyboardInterrupt)
ad, die = classad2.ClassAd("[a = 1; b = undefined; c = a + 1; d = [x = 1]]"), random.Random(1)
for _ in range(100):
    try:
        signal.setitimer(signal.ITIMER_REAL, die.uniform(1e-4, 1e-3))
        while True:
            for name in "abcd":
                ad.eval(name)
            sum(range(1000))
    except KeyboardInterrupt:
        print(end=".")
"""


def test_an_interrupt_waits_until_the_bindings_have_returned():
    done = subprocess.run([sys.executable, "-c", INTERRUPTED], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, b"." * 100)
