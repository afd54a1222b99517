"""Tell the job's files in an HTCondor sandbox from those of HTCondor and of container runtimes.

HTCondor mounts folders of the sandbox on paths such as /tmp. A program may use such a folder's name
for its results. So the folder is moved away, instead of that name being left out of the output.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from condor_mpi.model import ads
from condor_mpi.model.files.paths import NODE_FOLDER, SPOOL_FOLDER
from condor_mpi.process import procfs

_HTCONDORS_PREFIXES = (".condor_", ".docker_")
_ADS = (".job.ad", ".machine.ad", ".update.ad", ".execution_overlay.ad")
_HTCONDORS_NAMES = {
    *_ADS, *(f"{name}.tmp" for name in _ADS), "_condor_stdout", "_condor_stderr", "_condor_mpi",
    ".chirp.config", ".starter.log", ".starter.log.old", "condor_exec.exe",
}  # fmt: skip
_CREDENTIALS = ("X509_USER_PROXY", "KRB5CCNAME", "BEARER_TOKEN_FILE")
_CACHES = ("APPTAINER_CACHEDIR", "APPTAINER_TMPDIR", "SINGULARITY_CACHEDIR", "SINGULARITY_TMPDIR")
_CACHES_OF_A_HOME = (".cache", ".apptainer", ".singularity")


class Sandbox:
    """A file at the top is HTCondor's if its name says so, or if HTCondor brought it.

    HTCondor has brought what one of its variables points to. It has also brought each hidden file
    that is there at the start and is no input. `inputs` is None if their names cannot be known.
    """

    def __init__(
        self, root: str, job: ads.Ad, environment: Mapping[str, str], inputs: Collection[str] | None
    ) -> None:
        self._root, self._environment = root, environment
        self.proxy = os.path.basename(job.text("X509UserProxy") or "")
        named = {
            self._top(environment.get(name, "").removeprefix("FILE:")) for name in _CREDENTIALS
        }
        self.credentials = {
            name + ending for name in {*named, self.proxy} - {""} for ending in ("", ".tmp")
        }
        own = (value for name, value in environment.items() if name.startswith("_CONDOR_"))
        brought = {self._top(path) for path in own if os.path.isabs(path)} - {""}
        if inputs is not None:
            with suppress(OSError):
                hidden = {name for name in os.listdir(root) if name.startswith((".", "_"))}
                brought = (brought | hidden).difference(inputs)
        self.brought = {*brought, *self.credentials, SPOOL_FOLDER, NODE_FOLDER}
        if environment.get("HOME") == root:  # as in a container that HTCondor starts
            self.brought.update(set(_CACHES_OF_A_HOME).difference(inputs or ()))
        self.mounted = _mounted_folders(root)
        self.warnings: list[str] = []

    def _top(self, path: str) -> str:
        """The name of a path that lies at the top of the sandbox. Empty for any other path."""
        folder, name = os.path.split(os.path.normpath(os.path.join(self._root, path)))
        return name if folder == self._root else ""

    def is_htcondors(self, path: str) -> bool:
        by_prefix = path.startswith(_HTCONDORS_PREFIXES) and "/" not in path
        return by_prefix or path in _HTCONDORS_NAMES or path in self.brought

    def cache_variables(self) -> dict[str, str]:
        """Redirect Apptainer's caches. HTCondor points them at the sandbox, among the output."""
        names = [name for name in _CACHES if self._environment.get(name) == self._root]
        if names:
            os.makedirs(f"{self._root}/{NODE_FOLDER}/containers", exist_ok=True)
        return dict.fromkeys(names, f"{self._root}/{NODE_FOLDER}/containers")

    def free_mounted_names(self, asked_back: Sequence[str]) -> list[str]:
        """Move `tmp/` and other mounted folders away, and return the names that this frees.

        A mount follows its folder, so /tmp stays as it is. A folder stays if the job asks for
        output by its name, as the job may mean what it wrote to /tmp.
        """
        freed = []
        for name in self.mounted:
            if any(f"{os.path.normpath(path)}/".startswith(f"{name}/") for path in asked_back):
                continue
            old, new = f"{self._root}/{name}", f"{self._root}/{NODE_FOLDER}/mounted/{name}"
            os.makedirs(os.path.dirname(new), exist_ok=True)
            try:
                os.rename(old, new)
            except OSError as error:
                self.warnings.append(
                    f"warning: {name}/ is for temporary files here ({error.strerror}), so what "
                    f"the program writes there comes back only with --output-files {name}."
                )
                continue
            if os.listdir(new):  # such as an input, which is now needed under both names
                link_tree(new, old)
            elif "/" in name:
                with suppress(OSError):
                    os.removedirs(os.path.dirname(old))
            freed.append(name)
        self.mounted = [name for name in self.mounted if name not in freed]
        return freed


def is_mounted_from(root: str, path: str) -> bool:
    """Whether `path` is really a folder in the sandbox, as /tmp is by default."""
    return any(_same(name, path) for name in _mount_sources(root, path))


def _mount_sources(root: str, path: str) -> list[str]:
    """Where HTCondor and Apptainer keep the folder that they mount on `path`."""
    names = [path, f"/scratch{path}", f"/{path[1:].replace('/', '_')}"]
    return [root + name for name in (*names, f"/{NODE_FOLDER}/mounted{path}")]


def _same(inside: str, outside: str) -> bool:
    with suppress(OSError):  # the first is nearly always missing, so no slow mount is touched
        return stat.S_ISDIR(os.lstat(inside).st_mode) and os.path.samefile(inside, outside)
    return False


def _mounted_folders(root: str) -> list[str]:
    rows = (line.split() for line in os.fsdecode(procfs.read("self/mountinfo")).splitlines())
    points = {row[4] for row in rows if len(row) > 4} - {"/", root}
    sources = (name for path in points for name in _mount_sources(root, path) if _same(name, path))
    return sorted(
        {os.path.relpath(name, root) for name in sources if f"/{NODE_FOLDER}/" not in name}
    )


def link_tree(source: str, target: str) -> None:
    for folder, folders, files in os.walk(source):
        os.mkdir(copy := target + folder[len(source) :])
        links = (name for name in folders if os.path.islink(f"{folder}/{name}"))
        for name in (*files, *links):
            os.link(f"{folder}/{name}", f"{copy}/{name}", follow_symlinks=False)
