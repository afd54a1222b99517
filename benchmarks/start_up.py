"""The CPU time of each step of a worker's start.

    PYTHONPATH=tests python benchmarks/start_up.py

Each figure is for a Python that stops after that step. Four run at once, as nodes that share cores
do.
"""

import json
from statistics import median

from measuring import slots

# What the node's code imports of the standard library. Each step adds to those before it.
STEPS = {
    "Python's own start": "os",
    "functools and contextlib": "functools, contextlib",
    "small modules in C": "zlib, _ctypes, _sre, _json, _socket, select, termios, resource, heapq",
}
OURS = "batch.htcondor.job", "node.ranks.ranks", "mpi.openmpi", "node.ranks.copies.watch"
ON_THE_HOST = """
import json, os, sys
programs, spent = json.load(sys.stdin), {}
for name, code in list(programs.items()) * 40:
    words = ["python3", "-IBS", "-X", "utf8", "-c", code, "wrapper"]
    for pid in [os.posix_spawn("/usr/bin/python3", words, {}) for _ in range(4)]:
        _, status, used = os.wait4(pid, 0)
        assert status == 0
        spent.setdefault(name, []).append(1000 * (used.ru_utime + used.ru_stime))
print(json.dumps(spent))
"""


def programs(wrapper):
    code, found = "import gc; gc.disable()", {}
    for name, modules in STEPS.items():
        found[name] = code = f"{code}\nimport {modules}"
    start = wrapper.split(b"condor_mpi_start='")[1].split(b"main(descriptor")[0].decode()
    found["condor-mpi's modules"] = start + "".join(f"import condor_mpi.{m}\n" for m in OURS)
    return {name: f"{code}\nos._exit(0)" for name, code in found.items()}


def main():
    with slots(1) as pool:
        pool.cli("wrapper", "-o", "wrapper", cwd=(folder := pool.workdir()))
        given = json.dumps(programs((folder / "wrapper").read_bytes()))
        said = pool.as_user(
            "/usr/bin/python3", "-c", ON_THE_HOST, cwd=folder, input=given, timeout=600
        )
    before = 0
    for name, times in json.loads(said.stdout).items():
        step, before = median(times) - before, median(times)
        print(f"{name}: {step:.1f} ms, {before:.1f} ms so far")


if __name__ == "__main__":
    main()
