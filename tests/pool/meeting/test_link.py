"""Only a holder of the secret gets through the link, and any message survives it."""

from concurrent.futures import ThreadPoolExecutor

from support import MPIS

from condor_mpi.node.net import rendezvous

STRANGER = """
import os, socket, struct, sys
address = sys.argv[1], int(sys.argv[2])
for talk in (b"GET / HTTP/1.0" * 10, os.urandom(64), struct.pack("!II", 2**30, 0) * 100):
    with socket.create_connection(address) as connection:
        connection.sendall(talk)
        got = connection.recv(32, socket.MSG_WAITALL)
        try:
            got += connection.recv(100)
        except ConnectionResetError:
            pass
        print(len(got))
silent = [socket.create_connection(address) for _ in range(600)]
open(sys.argv[3], "w").close()
sys.stdout.flush()
silent[-1].recv(33, socket.MSG_WAITALL)
"""


def test_strangers_on_the_port_get_nothing_and_disturb_nothing(pool, job_dir):
    gate, mpi = pool.shared_dir(), MPIS["debian-mpich"]
    pool.cli("wrapper", "--mpi-prefix", mpi.prefix, "-o", "wrapper", cwd=job_dir)
    wait = f"until [ $_CONDOR_PROCNO = 0 ] || [ -e {gate}/go ]; do sleep 0.05; done"
    (job_dir / "late").write_text(f"#!/bin/sh\n{wait}\nexec sh wrapper echo fine\n")
    job = pool.submit(job_dir, executable="late", transfer_input_files="wrapper")
    spool = pool.path("ap", "/var/spool/condor")

    def contact():
        files = spool.glob(f"{job.cluster}/**/contact.*")
        return next((rendezvous.read_contact(file.read_bytes()) for file in files), None)

    address, port, *_ = job.wait_until(contact)
    with ThreadPoolExecutor() as background:
        command = ("python3", "-c", STRANGER, address, port, gate / "go")
        stranger = background.submit(pool.on, "ap", *command)
        result = job.wait()
    assert stranger.result().stdout.split() == ["32"] * 3, "a challenge, and no more"
    assert (result.exit_code, result.stdout, result.stderr) == (0, "fine\n" * 6, "")
