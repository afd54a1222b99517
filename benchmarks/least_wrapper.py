#!/usr/bin/python3 -IS
"""The least that a wrapper of our design must do for a hello world under Open MPI 4.

`launch.py` and `cpu.py` can run it, to show which part of our cost no tuning removes.
The nodes meet through chirp. Each starts an MPI daemon, takes the place of its shims, forks its
ranks and relays their PMIx messages. It has none of our code, checks nothing and delivers no file.
"""

import os
import re
import selectors
import signal
import socket
import sys
import time

PROGRAM, PREFIX, CPUS = os.path.abspath(sys.argv[1]), sys.argv[2], int(sys.argv[3])
NODE, NODES = int(os.environ["_CONDOR_PROCNO"]), int(os.environ["_CONDOR_NPROCS"])
HERE = os.path.abspath("launch")  # HTCondor sends no folder back
ENVIRONMENT = {
    **os.environ,
    "PATH": f"{HERE}:{PREFIX}/bin:/usr/bin:/bin",
    "SHELL": "/bin/bash",
    "HERE": HERE,
    "PMIX_MCA_gds": "hash",
}
AGENT = '#!/bin/sh\necho "$*" >"$HERE/agents"; read -r _ <"$HERE/hold"\n'
SHIM = 'echo $$ >"$HERE/shims"; read -r _ <"$HERE/hold"'
MPIRUN = f"""ulimit -n 2048; exec mpirun --mca plm rsh --mca plm_rsh_agent agent \
--mca plm_rsh_no_tree_spawn 1 --mca oob_tcp_if_include eth0 --mca btl_tcp_if_include eth0 \
--mca if_base_do_not_resolve 1 --leave-session-attached --bind-to none --wdir / \
--hostfile hosts -n {NODES * CPUS} sh -c '{SHIM}'"""
selector, sessions, printed = selectors.DefaultSelector(), [], []


def watch(descriptor, take):
    """Pass on each piece that arrives."""

    def read():
        try:
            take(data := os.read(descriptor, 1 << 16))
        except ConnectionError:
            data = b""
        if not data:
            selector.unregister(descriptor)

    selector.register(descriptor, selectors.EVENT_READ, read)


def watch_lines(descriptor, take):
    unread = b""

    def split(data):
        nonlocal unread
        *lines, unread = (unread + data).split(b"\n")
        for line in lines:
            take(line.decode())

    watch(descriptor, split)


def fifo(name):
    os.mkfifo(name)
    return os.open(name, os.O_RDWR)


def shell(command):
    sessions.append(os.posix_spawn("/bin/sh", ["sh", "-c", command], ENVIRONMENT, setsid=True))


def leave():
    for session in sessions:
        os.killpg(session, signal.SIGKILL)
    os._exit(0)


def relay(source, target):
    def forward(data):
        source.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        target.sendall(data) if data else target.shutdown(socket.SHUT_WR)

    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    watch(source.fileno(), forward)


def start_rank(shim):
    with open(f"/proc/{shim}/environ") as file:
        given = file.read()
    daemon = re.search(r"tcp4://127.0.0.1:(\d+)", given)
    listener = socket.create_server(("127.0.0.1", 0))
    given = given.replace(daemon[0], f"tcp4://127.0.0.1:{listener.getsockname()[1]}")

    def accept():
        ends = listener.accept()[0], socket.socket()
        ends[1].connect(("127.0.0.1", int(daemon[1])))
        relay(*ends)
        relay(*ends[::-1])

    selector.register(listener, selectors.EVENT_READ, accept)
    (reader, writer), (executed, executing) = os.pipe(), os.pipe()
    if not os.fork():
        os.dup2(writer, 1)
        os.execve(PROGRAM, [PROGRAM], dict(pair.split("=", 1) for pair in given.split("\0")[:-1]))
    os.close(writer)
    os.close(executing)
    os.read(executed, 1)  # a parent that runs on before the `exec` has its memory copied
    output = bytearray()
    watch(reader, lambda data: output.extend(data) if data else head.sendall(output))


def ask_chirp(request):
    chirp.write(request.encode())
    chirp.flush()
    return int(chirp.readline())


def lead(listener):
    workers = {}
    for _ in range(NODES):
        worker = listener.accept()[0]
        workers[f"slot-{int(worker.recv(8))}"] = worker
        watch_lines(worker.fileno(), collect)
    with open("hosts", "w") as file:
        file.writelines(f"slot-{node} slots={CPUS}\n" for node in range(NODES))

    def pass_on(line):
        node, _, command = line.partition(" ")
        workers[node].sendall(f"{command}\n".encode())

    watch_lines(fifo("agents"), pass_on)
    shell(MPIRUN)


def collect(line):
    printed.append(line)
    if len(printed) == NODES * CPUS:
        print(*printed, sep="\n", flush=True)
        leave()


os.mkdir(HERE)
os.chdir(HERE)
with open(os.open("agent", os.O_WRONLY | os.O_CREAT, 0o700), "w") as script:
    script.write(AGENT)
with open(os.environ["_CONDOR_CHIRP_CONFIG"]) as config:
    host, port, cookie = config.read().split()
(starter := socket.socket()).connect((host.encode(), int(port)))
chirp = starter.makefile("rwb")
ask_chirp(f"cookie {cookie}\n")
if NODE == 0:
    with open(os.environ["_CONDOR_MACHINE_AD"]) as ad:
        address = re.search(r'(?m)^MyAddress = "<([\d.]+)', ad.read())[1]
    server = socket.create_server((address, 0), backlog=NODES)
    ask_chirp(f'set_job_attr Contact "{address}:{server.getsockname()[1]}"\n')
while len(contact := chirp.read(max(0, ask_chirp("get_job_attr Contact\n"))).split(b":")) < 2:
    time.sleep(NODES / 250)
(head := socket.socket()).connect((contact[0].strip(b'"'), int(contact[1].strip(b'"'))))
head.sendall(b"%8d" % NODE)
fifo("hold")
watch_lines(fifo("shims"), start_rank)
watch(head.fileno(), lambda command: shell(command.decode()) if command else leave())
if NODE == 0:
    lead(server)
while True:
    for key, _ in selector.select():
        key.data()
