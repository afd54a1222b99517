"""Check that all nodes were sent the same inputs, and the same as in the attempt before.

HTCondor reads the inputs afresh for every node and every start, so the user can change them
meanwhile.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from condor_mpi.model.copies import MOST_WATCHED
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files import hashing
from condor_mpi.model.values import shown, some
from condor_mpi.protocol.head.attempt import Attempt
from condor_mpi.protocol.head.nodes import NodeError
from condor_mpi.protocol.requests import HashInputs, InputChecksums, InputsHashed
from condor_mpi.protocol.tasks import Task


def check_inputs(attempt: Attempt) -> Task[None]:
    """Compare the inputs. This must precede the setup scripts, which may change what was sent."""
    nodes = attempt.nodes
    asked = {node: HashInputs() for node, member in nodes.members.items() if not member.in_place}
    try:
        answers = yield from nodes.ask(asked, attempt.for_files()).results(attempt.decided)
        if answers and not attempt.outcome:
            attempt.inputs.update(*(answer.origins for answer in answers.values()))
            yield from _compare_nodes(attempt, answers)
            _compare_attempts(attempt, answers)
        if (merged := attempt.facts.merged) and len(answers) > 1 and not attempt.outcome:
            round_ = nodes.ask({min(asked): InputChecksums()}, attempt.for_files())
            for sums in (yield from round_.results(attempt.decided)).values():
                attempt.merged_inputs = [path for path in sums if sums[path] in merged][
                    :MOST_WATCHED
                ]
    except NodeError as error:
        attempt.refuse(CondorMpiError(f"the inputs could not be read: {error.message}."))


def _compare_nodes(attempt: Attempt, answers: Mapping[int, InputsHashed]) -> Task[None]:
    """Refuse the job if two nodes were sent different versions of a file.

    A submit file can name other inputs for each node, so only nodes with the same list must agree.
    """
    versions: dict[tuple[str, ...], dict[str, int]] = {}
    for node, answer in sorted(answers.items()):
        versions.setdefault(tuple(answer.origins), {}).setdefault(answer.digest, node)
    nodes = attempt.nodes
    for first, *others in (list(by_digest.values()) for by_digest in versions.values()):
        for other in others:
            round_ = nodes.ask(dict.fromkeys((first, other), InputChecksums()), attempt.for_files())
            sums = yield from round_.results(attempt.decided)
            if attempt.outcome:
                return
            # A file that only one of them has is most often the result of another job.
            unlike = [
                shown(path)
                for path, sha in sums[first].items()
                if sums[other].get(path, sha) != sha
            ]
            if unlike:
                error = CondorMpiError(
                    f"{nodes.name(first)} and {nodes.name(other)} were sent different versions of "
                    f"{some(unlike)}: the inputs changed while the job was starting.",
                    next_step="submit the job again, and leave its inputs alone until it runs.",
                )
                attempt.refuse(error)
                return


def _compare_attempts(attempt: Attempt, answers: Mapping[int, InputsHashed]) -> None:
    ledger = attempt.facts.ledger
    each = " ".join(sorted({answer.digest for answer in answers.values()}))
    fields = {
        "attempt": attempt.number,
        "completions": ledger.completions,
        "digest": hashing.sha256(each.encode()).hexdigest(),
    }
    for last in ledger.all("inputs")[-1:]:
        if last["completions"] == ledger.completions and last["digest"] != fields["digest"]:
            text = (
                f"warning: the job's inputs have changed since attempt {last['attempt']}. "
                "This attempt uses them as they are now."
            )
            attempt.port.say(text)
            attempt.announce(text)
    attempt.in_background("note the inputs", partial(attempt.store.note, "inputs", **fields))
