"""What a node can learn only from HTCondor's own tools, which a site need not let it use."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from condor_mpi.model import ads
from condor_mpi.model.commands.blocks import Block
from condor_mpi.model.hints import Any
from condor_mpi.process.children import capture
from condor_mpi.process.program import which

_FILES = {"executable": "Cmd", "initialdir": "Iwd", "input": "In"}
_OF_A_BLOCK = "ProcId,MaxHosts,RequestCpus,Args,Arguments,Env,Environment,TransferInput,Cmd,Iwd,In"
_PATIENCE = 20
_IDLE, _REMOVED, _HELD = 1, 3, 5
# The collector, which lists a pool's slots, hears of a slot's change within seconds.
_BETWEEN_LOOKS = 12


def run_tool(environment: Mapping[str, str], name: str, *words: str, timeout: float) -> str:
    """Run an HTCondor command and return its output. Empty if it is missing or does not answer."""
    folders = (environment.get(variable, "") for variable in ("_CONDOR_BIN", "PATH"))
    with suppress(OSError):
        tool = which(name, ":".join((*folders, os.defpath)))
        return capture([tool or "", *words], environment, timeout=timeout).strip()
    return ""


def _ads(environment: Mapping[str, str], name: str, *words: str) -> list[dict[str, Any]]:
    said = run_tool(environment, name, *words, "-json", timeout=_PATIENCE)
    with suppress(ValueError):
        return list(json.loads(said[said.index("[\n") : said.rindex("]") + 1]))
    return []


def _procs(environment: Mapping[str, str], global_id: str, names: str) -> list[dict[str, Any]]:
    """These attributes of all jobs that were queued with this one, in order. Empty on failure."""
    schedd, job, _ = global_id.rsplit("#", 2)
    where = "-global", "-schedd-constraint", f"Name == {ads.quote(schedd)}"
    found = _ads(environment, "condor_q", *where, job.partition(".")[0], "-attributes", names)
    return sorted(found, key=lambda ad: ad.get("ProcId", 0))


def queued_blocks(environment: Mapping[str, str], global_id: str) -> list[Block]:
    return list(map(_block, _procs(environment, global_id, _OF_A_BLOCK)))


def not_running(environment: Mapping[str, str], global_id: str) -> set[int]:
    """The members of a group that the queue lists as idle, removed or held."""
    found = _procs(environment, global_id, "ProcId,JobStatus")
    return {ad["ProcId"] for ad in found if ad.get("JobStatus") in (_IDLE, _REMOVED, _HELD)}


def held_member(environment: Mapping[str, str], global_id: str) -> str:
    """The member of a group that was held first, and why. Empty if none is known to be held."""
    names = "ClusterId,ProcId,JobStatus,HoldReason,EnteredCurrentStatus"
    held = [ad for ad in _procs(environment, global_id, names) if ad.get("JobStatus") == _HELD]
    if not held:
        return ""
    first = min(held, key=lambda ad: ad["EnteredCurrentStatus"])
    return f"member {first['ClusterId']}.{first['ProcId']} was held: {first.get('HoldReason')}"


def _block(ad: Mapping[str, Any]) -> Block:
    words = ads.split_words(ad["Arguments"]) if "Arguments" in ad else ad.get("Args", "").split()
    variables = (
        ads.split_words(ad["Environment"]) if "Environment" in ad else ad.get("Env", "").split(";")
    )
    cpus = ad.get("RequestCpus")
    return Block(
        ad.get("MaxHosts", 1),
        max(cpus, 1) if isinstance(cpus, int) else 0,
        words,
        dict(pair.partition("=")[::2] for pair in variables if pair),
        ads.split_list(ad.get("TransferInput", "")),
        {key: ad.get(name, "") for key, name in _FILES.items()},
    )


def addresses_of(environment: Mapping[str, str], slots: Sequence[str]) -> list[str]:
    """The address of each slot's host. It is empty where `condor_status` does not tell."""
    hosts = [slot.rpartition("@")[2].lower() for slot in slots]
    dedicated = "-constraint", "DedicatedScheduler =!= undefined && DynamicSlot =!= true"
    found = _ads(environment, "condor_status", *dedicated, "-attributes", "Machine,MyAddress")
    known = {str(ad.get("Machine")).lower(): ad.get("MyAddress", "") for ad in found}
    return [known.get(host, "") for host in hosts]


class SlotWatch:
    """Finds evicted nodes. They leave no message, but their slots stop running the job."""

    def __init__(self, environment: Mapping[str, str], job: str, own_slot: str) -> None:
        self._environment, self._own_slot = environment, own_slot
        self._cluster = job.partition(".")[0]
        self._next_look = time.monotonic() + _BETWEEN_LOOKS
        self._doubtful: set[int] = set()
        self._gone: set[int] = set()

    def gone(self, slots: Sequence[str], nodes: Collection[int]) -> set[int]:
        """Those of these nodes whose slots have twice been seen without the job."""
        if time.monotonic() >= self._next_look:
            running = f'regexp("^{self._cluster}[.]", JobId) && Activity != "Killing"'
            found = _ads(
                self._environment, "condor_status", "-constraint", running, "-attributes", "Name"
            )
            busy = {ad.get("Name") for ad in found}
            known = self._own_slot in busy and self._own_slot in slots
            doubtful = {n for n in nodes if known and n < len(slots) and slots[n] not in busy}
            self._gone, self._doubtful = doubtful & self._doubtful, doubtful
            self._next_look = time.monotonic() + _BETWEEN_LOOKS
        return self._gone
