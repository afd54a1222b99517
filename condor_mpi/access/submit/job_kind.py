"""The submit lines that depend on whether a job is parallel, a group, or of one node."""

from __future__ import annotations

import os
from pathlib import Path

from condor_mpi.access.groups import choice
from condor_mpi.access.groups import lines as group_lines
from condor_mpi.access.submit import submit_lines
from condor_mpi.access.submit_file import submit_text
from condor_mpi.access.submit_file.syntax import Statement
from condor_mpi.model.errors import UsageError
from condor_mpi.model.groups.attributes import GATHER_TIMEOUT
from condor_mpi.model.options import RunOptions
from condor_mpi.model.values import shown
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.local_files import LocalFiles


class Container:
    """The image of `--container`, and its submit lines.

    An image with an absolute path that does not exist here is taken to be on the nodes.
    """

    def __init__(self, image: str, directory: Path) -> None:
        self.sent, self.size = "", 0
        if not image.strip():
            raise UsageError("--container needs an image: a file, a folder or a URL.")
        if "://" in image:
            self.lines = {
                "container_image": submit_text.quote_value("--container", image, "choose another")
            }
            return
        self.lines = {
            "container_image": submit_text.quote_files([os.path.abspath(directory / image)])
        }
        if (directory / image).exists():
            files = whole_files.walk(LocalFiles("/"), os.path.realpath(directory / image))
            self.sent, self.size = image, sum(found.size for _, found in files)
        elif os.path.isabs(image):
            self.lines["transfer_container"] = "false"
        else:
            raise UsageError(
                f"--container {shown(image)}: there is no such file.",
                next_step="for an image on the nodes, give its whole path. A registry's starts "
                "with docker://.",
            )


class JobKind:
    """The universe, policy, requirements and queue statement for this kind of job.

    The *policy* is the lines that tell HTCondor when to hold, restart or remove the job. `own`
    holds the user's submit lines. Those that are joined with the policy are removed from it.
    """

    def __init__(
        self,
        chosen: choice.Choice,
        nodes: int,
        container: Container | None,
        options: RunOptions,
        own: dict[str, Statement],
    ) -> None:
        self.is_group = chosen.is_group and nodes > 1
        self.is_parallel = nodes > 1 and not self.is_group
        self.description = chosen.describe() if nodes > 1 else ""
        if nodes > 1:
            choice.check(chosen, container is not None)
        # Only a parallel job gets chirp and the macro $(Node) without asking. For other jobs we
        # define that macro only if it is used, because condor_submit warns of an unused one.
        self.universe = {"universe": "parallel", "machine_count": str(nodes)}
        if not self.is_parallel:
            is_used = any("$(node)" in one.value.lower() for one in own.values())
            self.universe = {
                "universe": "vanilla",
                "want_io_proxy": "true" * (not self.is_group),
                "Node": "$(ProcId)" * is_used,
                **(container.lines if container else {}),
            }
        if self.is_group:
            group_lines.refuse_own_policy(own)
            timeout = {f"MY.{GATHER_TIMEOUT}": str(group_lines.default_timeout())}
            limit = group_lines.start_limit(submit_lines.take(own, "periodic_hold"))
            policy = {**group_lines.policy(nodes), **limit, **timeout}
            self.policy = "These lines make the nodes one job.", policy
            self.requirements = [group_lines.AFTER_BACK_OFF, group_lines.IN_TURN]
            self.queue = f"queue {nodes}\n"
        else:
            policy = submit_lines.policy_lines(options, own)
            self.policy = "Without this, some errors would restart the job for ever.", policy
            self.requirements, self.queue = [], "queue\n"

    def streams(
        self, usual: dict[str, str], own: dict[str, Statement], in_place: bool
    ) -> dict[str, str]:
        """The `output`, `error` and `log` lines that we write. `usual` has the default names.

        `in_place` says that the job runs in the job's directory, as with --shared-fs.
        """
        lines = {key: name for key, name in usual.items() if key not in own}
        if not self.is_group:
            return lines
        out, err = (
            lines.pop(key, "") or submit_lines.take(own, key) for key in ("output", "error")
        )
        return {**group_lines.streams(out, err, keeps_errors=not in_place), **lines}
