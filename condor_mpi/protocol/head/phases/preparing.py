"""Have every node get ready to run the program, and check that all have the same MPI."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from condor_mpi.model.commands.folders import folders_needed
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.hints import Any
from condor_mpi.model.launch.installation import Installation
from condor_mpi.model.values import format_duration, some
from condor_mpi.protocol import requests
from condor_mpi.protocol.head.attempt import Attempt, StoreError
from condor_mpi.protocol.head.files.inputs import check_inputs
from condor_mpi.protocol.head.phases.meeting import refuse
from condor_mpi.protocol.head.programs import Programs
from condor_mpi.protocol.tasks import Task


def prepare(attempt: Attempt, programs: Programs) -> Task[Installation | None]:
    """Check the inputs, and have every node get ready. Returns node 0's MPI, if one is used."""
    yield from check_inputs(attempt)
    if attempt.outcome:
        return None
    # Where all nodes share the job's directory, nothing is sent and so nothing is compared.
    nodes, needed = attempt.nodes, programs.by_node()
    if attempt.options.script:
        needed = {0: [attempt.facts.command[0]]}
    folders = yield from _folders_to_make(attempt, programs)
    if attempt.outcome:
        return None
    listers = set() if nodes.all_in_place else set(nodes.one_per_directory)
    asked = {
        node: requests.Prepare(needed.get(node, []), node in listers, folders)
        for node in nodes.members
    }
    answers = yield from _ask_or_refuse(attempt, asked)
    _pass_on({node: answer.printed for node, answer in answers.items()}, attempt)
    if attempt.outcome or not isinstance(mpi := answers[0].mpi, Installation):
        return None
    unlike = [
        node for node, answer in answers.items() if answer.fingerprint != answers[0].fingerprint
    ]
    found = yield from _ask_or_refuse(attempt, dict.fromkeys(unlike, requests.Identify()))
    hosts: dict[str, dict[str, None]] = {}
    for node, member in sorted(attempt.nodes.members.items()):
        hosts.setdefault(found.get(node, mpi).title, {})[member.host] = None
    if len(hosts) > 1:
        where = "; ".join(f"{title} on {some(names)}" for title, names in hosts.items())
        if not attempt.options.mpi_check:
            attempt.port.say(f"warning: the nodes have different MPI versions: {where}.")
        else:  # a launcher's daemons refuse any version but their own
            step = "name one that all have with --mpi-prefix, or use one kind of host."
            attempt.refuse(
                CondorMpiError(f"the nodes have different MPIs: {where}.", next_step=step)
            )
    return mpi


def _folders_to_make(attempt: Attempt, programs: Programs) -> Task[list[str]]:
    """Return the folders of the job's directory that the command, or its script, points into."""

    def troubled(why: str) -> None:
        attempt.port.record("could-not", what="look for folders", why=why)

    commands = [program.argv for program in programs.all]
    commands += attempt.facts.script.commands() if attempt.facts.script else ()
    named = folders_needed(commands)
    if not named or attempt.nodes.all_in_place:
        return []
    look = partial(attempt.store.folders_among, named)
    deadline = attempt.after(attempt.options.rendezvous_timeout)
    try:
        return (yield from attempt.on_access_point(look, deadline, troubled, attempt.decided))
    except StoreError as error:
        text = f"the folders that the command names could not be looked for: {error}."
        attempt.refuse(CondorMpiError(text, next_step="submit the job again."))
        return []


def _pass_on(printed: Mapping[int, str], attempt: Attempt) -> None:
    """Show what the setup scripts printed, only once for nodes that printed the same."""
    nodes_by_text: dict[str, list[int]] = {}
    for node, text in sorted(printed.items()):
        if text:
            nodes_by_text.setdefault(text, []).append(node)
    for text, nodes in nodes_by_text.items():
        where = f"nodes {some(nodes)}" if nodes[1:] else attempt.nodes.name(nodes[0])
        attempt.port.say(f"on {where}, --setup printed:\n{text}")


def _ask_or_refuse(attempt: Attempt, asked: Mapping[int, object]) -> Task[dict[int, Any]]:
    timeout = attempt.options.rendezvous_timeout
    round_ = attempt.nodes.ask(asked, attempt.after(timeout))
    yield lambda: round_.over() or round_.errors or attempt.outcome
    # Wait a moment for node 0. Most errors are the same on all nodes, and node 0's reads best.
    round_.deadline.shorten(0.5)
    yield from round_.wait(lambda: attempt.outcome or 0 not in round_.waiting)
    if round_.errors:
        refuse(attempt, *min(round_.errors.items()))
    elif late := sorted(round_.waiting):
        error = CondorMpiError(
            f"{some(map(attempt.nodes.name, late))} did not get ready within "
            f"{format_duration(timeout)}.",
            next_step="see whether a --setup script hangs, or raise --rendezvous-timeout.",
        )
        attempt.refuse(error, late[0])
    return round_.answers
