"""Check the queue blocks of a job, and find each one's nodes and command.

A *queue block* is one job's worth of settings that a submit file's `queue` statement queues. In
HTCondor's parallel universe, all blocks of a submit file become one job.
"""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from condor_mpi.model.errors import UsageError
from condor_mpi.model.options import split_command
from condor_mpi.model.tuples import NamedTuple
from condor_mpi.model.values import shown

NODE_MARK = "#pArAlLeLnOdE#"  # what $(Node) is in the queue
ONE_JOB_EACH = "submit one job for each point, as with `condor_submit T=300 job.sub`"


class Block(NamedTuple):
    """One queue block, as HTCondor's queue describes it."""

    nodes: int
    cpus: int  # 0 if request_cpus is not a number
    words: Sequence[str]  # the wrapper's arguments
    environment: Mapping[str, str]
    inputs: Sequence[str]
    files: Mapping[str, str]  # the values of `executable`, `initialdir` and `input`


def blocks_of_nodes(blocks: Sequence[Block], ads: Sequence[int]) -> list[int]:
    """The number of the block to which each node's slot belongs.

    `ads` says which block's ClassAd (its description) each node was given. Node 0 always gets the
    first block's, even in a slot that HTCondor found for another block. So node 0 is counted to the
    block that is short of a node.
    """
    others = Counter(ads[1:])
    short = (number for number, block in enumerate(blocks) if others[number] < block.nodes)
    return [next(short, 0), *ads[1:]]


def refuse_sweep(blocks: Sequence[Block]) -> None:
    """Raise UsageError if the blocks differ as if they were meant to be separate jobs."""
    for block in blocks[1:]:
        for key, first, own in _differences(blocks[0], block):
            values = "" if key == "environment" else f": {_quoted(first)} and {_quoted(own)}"
            raise UsageError(
                f"HTCondor has made one job of all queue blocks, but they differ in `{key}`"
                f"{values}.",
                next_step=f"{ONE_JOB_EACH}. Or start `arguments` with --mpmd, to run each block's "
                "own command in one MPI world.",
            )


def _differences(first: Block, own: Block) -> Iterator[tuple[str, Sequence[str], Sequence[str]]]:
    """Yield each setting that differs, with both values. Inputs count only if they share a name."""
    pairs = [("arguments", first.words, own.words)]
    pairs += ((key, [value], [own.files[key]]) for key, value in first.files.items())
    pairs.append(("environment", [], [""] * (first.environment != own.environment)))
    sent = {posixpath.basename(path): path for path in first.inputs}
    for path in sorted(set(own.inputs).difference(first.inputs)):
        pairs.append(("transfer_input_files", [sent.get(posixpath.basename(path), path)], [path]))
    return (pair for pair in pairs if list(pair[1]) != list(pair[2]))


def _quoted(words: Sequence[str]) -> str:
    return "`" + " ".join(map(shown, words)).replace(NODE_MARK, "$(Node)")[:200] + "`"


def own_commands(blocks: Sequence[Block], of_nodes: Sequence[int]) -> list[list[str]]:
    """Each block's own command, for --mpmd. In it, $(Node) becomes the block's first node."""
    commands, options = [], split_command(blocks[0].words)[0]
    for number, block in enumerate(blocks):
        given, command = split_command(block.words)
        unlike = [
            key for key in ("executable", "initialdir") if block.files[key] != blocks[0].files[key]
        ]
        if given != options or unlike or not command:
            raise UsageError(
                "with --mpmd, every queue block needs a program, and the same "
                + (f"`{unlike[0]}`." if unlike else "options in front of it."),
                next_step="let only the commands differ. request_cpus sets a block's ranks.",
            )
        if number == of_nodes[0] and set(block.inputs) - set(blocks[0].inputs):
            raise UsageError(
                "HTCondor has sent the first queue block's files to a node of another block.",
                next_step="give all blocks the same transfer_input_files, with all programs in it.",
            )
        commands.append([word.replace(NODE_MARK, str(of_nodes.index(number))) for word in command])
    return commands
