"""Find node 0 of this attempt through the spool, or leave a note there of why that failed.

Node 0 writes its address and a secret into the *contact file*. The other nodes, the *workers*, poll
that file and then dial node 0. The file's name is new for each attempt, so a restart never sees an
earlier attempt's contact data.

A worker makes the same few chirp calls however large the job is. One shadow serves all workers, so
the more there are, the less often each one polls.
"""

from __future__ import annotations

import time
from collections.abc import Collection
from contextlib import suppress

from condor_mpi.batch.site import Site
from condor_mpi.chirp.wire import ShadowGone
from condor_mpi.lean import socket
from condor_mpi.model.errors import OUR_FAILURE, TRY_AGAIN, CondorMpiError, Problem
from condor_mpi.model.files.lines import decode_lines, encode_line
from condor_mpi.model.options import RunOptions
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.model.values import format_duration
from condor_mpi.node.net import link
from condor_mpi.process import threads
from condor_mpi.transfer import whole_files

_LONGEST_PAUSE, _SHARE_OF_THE_WAIT = 1.0, 0.1
_MOST_POLLS = 250  # per second, by all workers together
_FEW_NODES = 32  # a smaller job may ask more often at first
_MOST_SCOUTS = 16
_DIAL_SECONDS = 5
_LOOK_FOR_ENDS_EVERY = 3
STRANDED = Problem(
    "contact with the access point broke before the nodes had met, as when its schedd crashes, "
    "and did not come back.",
    "submit the job again; nothing had run yet.",
)
_EVICTED = Problem(
    "the job was evicted from its slot before the wrapper had checked in.",
    "submit the job again; nothing had run yet.",
)


class Contact(NamedTuple):
    address: str
    port: int
    secret: str
    attempt: int
    is_private: bool = False  # the address is on the batch system's private network


class Closed(CondorMpiError):
    """Node 0 has ended the attempt, and has told the user why."""


def publish(site: Site, contact: Contact) -> None:
    line = encode_line("contact", **contact._asdict())
    whole_files.append_line(site.job_dir, site.spool.contact(site.meeting), line)


def close(site: Site, exit_code: int) -> None:
    """Tell nodes that start late that the attempt is over."""
    line = encode_line("closed", exit_code=exit_code)
    whole_files.append_line(site.job_dir, site.spool.contact(site.meeting), line)


def leave_note(site: Site, node: int, problem: Problem, exit_code: int | None) -> None:
    """Record why `node` has not joined. An exit code means that it has given up.

    Another node may write the note on its behalf.
    """
    line = encode_line("note", node=node, **problem._asdict(), exit_code=exit_code)
    whole_files.append_line(site.job_dir, site.spool.notes(site.meeting), line)


def absentees(
    site: Site, missing: Collection[int], ask_system: bool = True
) -> dict[int, tuple[Problem, int | None]]:
    """Return why each node could not join, where that is known, and its exit code if it ended."""
    news: dict[int, tuple[Problem, int | None]] = {}
    for node in site.evicted_nodes(missing) if ask_system else ():
        news[node] = _EVICTED, TRY_AGAIN if site.is_group else OUR_FAILURE
    for node, how in site.ended_nodes().items() if ask_system else ():
        problem = Problem(
            f"the wrapper ended before it had checked in: {how}.",
            "read that node's own `error` file, which needs $(Node) in its name. "
            "A node on which chirp is switched off ends like this.",
        )
        news[node] = problem, OUR_FAILURE
    for note in decode_lines(whole_files.read_file(site.job_dir, site.spool.notes(site.meeting))):
        if note["exit_code"] is not None or note["node"] not in news:
            news[note["node"]] = Problem(note["text"], note.get("next_step", "")), note["exit_code"]
    return news


def read_contact(data: bytes) -> Contact | None:
    contact = None
    for line in decode_lines(data):
        if line["event"] == "closed":
            raise Closed("", line["exit_code"])
        with suppress(KeyError):
            contact = Contact(*(line[field] for field in Contact._fields))
    return contact


def _check_node_0(site: Site) -> None:
    """Raise CondorMpiError if node 0 is known to have ended.

    The batch system's log grows with the job. So only a few nodes, the *scouts*, read it, and they
    leave a note for the others. Scouts are spread out, since neighbours often share a host and its
    faults.
    """
    scout = (site.nodes - 1 - site.node) % -(-site.nodes // _MOST_SCOUTS) == 0
    whole_files.make_folder(site.job_dir, site.spool.folder, 0o700)  # for node 0's note
    if news := absentees(site, [0], ask_system=scout).get(0):
        if scout:
            with suppress(OSError):
                leave_note(site, 0, *news)
        text, next_step = news[0]
        raise CondorMpiError(
            f"the job cannot start, because on node 0, {text}",
            TRY_AGAIN if site.is_group else OUR_FAILURE,
            next_step=next_step,
        )


def join(site: Site, options: RunOptions) -> tuple[socket.socket, Contact]:
    """Blocks until this worker is connected to node 0."""
    shortest = site.nodes / _MOST_POLLS * min(1, site.nodes / _FEW_NODES)
    waited, pause, look_at, said = 0.0, shortest, float(_LOOK_FOR_ENDS_EVERY), ""
    timeout, trouble, in_touch_at = options.rendezvous_timeout, "node 0 has not started", 0.0
    give_up_at, extend_at = timeout, timeout / 10
    while waited < give_up_at:
        began, contact = time.monotonic(), None
        try:
            contact = read_contact(
                whole_files.read_file(site.job_dir, site.spool.contact(site.meeting))
            )
            in_touch_at = waited
            if contact:
                secret = bytes.fromhex(contact.secret)
                return link.dial(contact.address, contact.port, secret, _DIAL_SECONDS), contact
            if waited > look_at:
                look_at = waited + max(_LOOK_FOR_ENDS_EVERY, 3 * shortest) + int(waited / 10)
                _check_node_0(site)
            if waited > extend_at:
                extend_at = waited + timeout / 10
                give_up_at = waited + timeout if site.is_sending_input() else give_up_at
        except OSError as error:
            may_be_stranded = isinstance(error, ShadowGone) and not site.is_group
            if may_be_stranded and waited - in_touch_at > options.node_timeout:
                raise CondorMpiError(STRANDED.text, next_step=STRANDED.next_step) from error
            trouble = f"it cannot read the contact file: {whole_files.describe(error)}"
            if contact:
                trouble = (
                    f"it cannot reach node 0 at {contact.address} port {contact.port}: "
                    f"{whole_files.describe(error)}"
                )
            if trouble != said and waited > 1:
                with suppress(OSError):
                    problem = Problem(f"{trouble} (see --interface and --port-range).")
                    leave_note(site, site.node, problem, None)
                    said = trouble
        threads.sleep(pause)
        waited += min(time.monotonic() - began, _DIAL_SECONDS + _LONGEST_PAUSE + pause)
        pause = max(shortest, min(waited * _SHARE_OF_THE_WAIT, _LONGEST_PAUSE))
    raise CondorMpiError(
        f"gave up after {format_duration(timeout)} (--rendezvous-timeout): {trouble}.",
        next_step="check that a firewall lets the nodes reach each other, and see the job's log.",
    )
