"""What `doctor --probe` runs on each host, under --per-node. It prints one line of JSON.

It is not part of any wrapper. The probe job carries it, with a copy of the wrapper to import from,
so that the MPI and the keep directory are judged by the code that real jobs run.
"""

from __future__ import annotations

import json
import os
import platform
import resource
import socket
import sys
import tempfile
import threading
import time
import zipimport
from contextlib import suppress
from typing import Any

_PATIENCE = 15


def _answer(listener: socket.socket, callers: int, deadline: float) -> None:
    with suppress(OSError):
        for _ in range(callers):
            listener.settimeout(max(0.01, deadline - time.monotonic()))
            listener.accept()[0].close()


def _dial(address: str, port: int, deadline: float, problems: dict[str, str]) -> None:
    while time.monotonic() < deadline:
        try:
            socket.create_connection((address, port), deadline - time.monotonic() + 0.01).close()
        except OSError as error:
            problems[address] = error.strerror or problems.get(address, "no answer")
            time.sleep(0.2)
        else:
            problems.pop(address, None)
            return


def _network() -> dict[str, Any]:
    """Find out which nodes this one can reach. All listen on one port, and call each other."""
    addresses, port = os.environ["CONDOR_MPI_NODELIST"].split(","), int(os.environ["MASTER_PORT"])
    own = addresses.pop(int(os.environ["NODE_RANK"]))
    deadline = time.monotonic() + _PATIENCE
    problems: dict[str, str] = {}
    threads = [
        threading.Thread(target=_dial, args=(address, port, deadline, problems))
        for address in addresses
    ]
    listener = None
    with suppress(OSError):
        family = socket.AF_INET6 if ":" in own else socket.AF_INET
        listener = socket.create_server((own, port), family=family)
        threads.append(threading.Thread(target=_answer, args=(listener, len(addresses), deadline)))
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return {"address": own, "port": port, "listened": bool(listener), "unreachable": problems}


def _resolve(name: str) -> list[str]:
    with suppress(OSError, UnicodeError):
        return sorted({str(found[4][0]) for found in socket.getaddrinfo(name, None)})
    return []


def _software(words: list[str]) -> dict[str, Any]:
    """The facts about this host's MPI, its place for kept copies, and its KILLING_TIMEOUT."""
    from condor_mpi.batch.htcondor.job import HTCondor, read_ad
    from condor_mpi.model.errors import CondorMpiError
    from condor_mpi.model.options import RunOptions, resolve, split_command
    from condor_mpi.node.files.keeper import Keeper
    from condor_mpi.node.net.interfaces import LOOPBACK
    from condor_mpi.node.prepare import preparation
    from condor_mpi.node.scratch import Scratch
    from condor_mpi.transfer.kept.keep import check_keep_dir
    from condor_mpi.transfer.kept.keep_places import most_copied

    options = resolve(split_command(words)[0])
    site = HTCondor(os.environ, read_ad(os.environ.get("_CONDOR_JOB_AD")))
    facts: dict[str, Any] = {"host": site.host, "killing_timeout": site.killing_timeout()}
    only_mpi = RunOptions(mpi_prefix=options.mpi_prefix)
    node = preparation.Preparation(site, only_mpi, LOOPBACK, Scratch(site.scratch), os.environ)
    try:
        node.prepare(["/bin/sh"], [])
        mpi = node.identify()
        facts.update(mpi=mpi.title, mpi_prefix=mpi.prefix)
    except CondorMpiError as error:
        facts["mpi_problem"] = error.message, error.next_step
    try:
        if options.keep_dir:
            site.check(options.keep_dir)
            check_keep_dir(options.keep_dir)
    except CondorMpiError as error:
        facts["keep_problem"] = error.message, error.next_step
    keeper = Keeper(site, None, 0)
    if place := options.keep_dir or next(keeper.places(), ""):
        with suppress(OSError):
            facts.update(keep_dir=place, keep_links=_can_link(place), encrypted=keeper.encrypted)
            facts["keep_bytes"] = most_copied(place, int(os.environ["NNODES"]))
    return facts


def _can_link(place: str) -> bool:
    """Whether a file in the sandbox can be hard-linked into `place`, and so needs no copy."""
    with suppress(OSError), tempfile.TemporaryDirectory(dir=place) as folder:
        with tempfile.NamedTemporaryFile(dir=".") as file:
            os.link(file.name, f"{folder}/link")
        return True
    return False


def _import_from(wrapper: str) -> None:
    """Make `condor_mpi` importable from the wrapper's archive, as the wrapper's header does."""
    read, loader = zipimport.zipimporter(os.path.abspath(wrapper)).get_data, dict[str, Any]()
    exec(read("loader.py"), loader)
    loader["install"](read)


def main(library: str, *words: str) -> None:
    facts = _network()
    _import_from(library)
    facts.update(
        _software(list(words)),
        python=platform.python_version(),
        locked_memory=resource.getrlimit(resource.RLIMIT_MEMLOCK)[0],
        names={name: _resolve(name) for name in os.environ["CONDOR_MPI_HOSTLIST"].split(",")},
    )
    from condor_mpi.node.net.interfaces import addresses, has_fabric

    facts.update(fabric=has_fabric(), addresses=[one.address for one in addresses()])
    print(json.dumps(facts))


if __name__ == "__main__":
    main(*sys.argv[1:])
