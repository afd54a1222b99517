"""Deliver from local folders that stand for nodes, with the real steps but no pool."""

import os
import shutil
from pathlib import Path

from condor_mpi.model.files import naming
from condor_mpi.model.files.commit_rules import Committed, Plan
from condor_mpi.model.files.manifest import OutputRules, encode_manifest
from condor_mpi.model.files.paths import RECORDS, RecordPaths
from condor_mpi.model.options import RunOptions
from condor_mpi.transfer import whole_files
from condor_mpi.transfer.commit.job_directory import JobDirectory
from condor_mpi.transfer.local_files import LocalFiles
from condor_mpi.transfer.mover import Mover, Route
from condor_mpi.transfer.scan import Folder


def contents(folder):
    """Each file's bytes and each link's target, without the run records."""
    paths = (path for path in folder.rglob("*") if RECORDS not in path.relative_to(folder).parts)
    return {
        str(path.relative_to(folder)): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in paths
        if path.is_symlink() or path.is_file()
    }


def write(folder, **files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


class Sandboxes:
    def __init__(self, root, nodes=1, inputs=(), job="1.0", attempt=1):
        self.job_dir, self.paths, self.attempt = Path(root, "job"), RecordPaths(job), attempt
        self.job_dir.mkdir(exist_ok=True)
        self.files, self.inputs = LocalFiles(str(self.job_dir)), inputs
        self.record = self.job_dir / self.paths.folder
        self.nodes = [Path(root, f"{job}-{attempt}-{node}") for node in range(nodes)]
        self.folders = [Folder(str(path), n, (), True) for n, path in enumerate(self.nodes)]
        for path, folder in zip(self.nodes, self.folders):
            path.mkdir()
            for name in inputs:
                if (self.job_dir / name).is_dir():
                    shutil.copytree(self.job_dir / name, path / name)
                else:  # HTCondor sends holes as zeros
                    (path / name).write_bytes((self.job_dir / name).read_bytes())
                    shutil.copymode(self.job_dir / name, path / name)
            for each in path.rglob("*"):  # so that a write in this same tick shows
                os.utime(each, (1e9, 1e9))
            folder.hash_inputs(marked=nodes > 1)
            folder.note_inputs()

    def stage(self, final=True, overwrite=False, rules=None):
        directory, rules = JobDirectory(self.files, self.paths), rules or OutputRules()
        entries = [e for folder in self.folders for e in folder.owed(rules, RunOptions())[0]]
        local = [LocalFiles(str(path)) for path in self.nodes]
        unread = set(naming.need_checksums(entries, rules, {}))
        entries = [
            e._replace(sha256=whole_files.checksum(local[e.node], e.source)) if e in unread else e
            for e in entries
        ]
        survey = directory.survey(naming.assign_names(entries, rules, {}).entries, (), ())
        entries, self.warnings = naming.assign_names(entries, rules, {}, (), survey)
        entries, sums = directory.choose_staging(self.attempt, entries, final), {}
        for node, files in enumerate(local):
            share = [entry for entry in entries if entry.node == node and entry.staged]
            mover = Mover(share, [Route(files, self.files)], self.paths.partial_prefix)
            mover.run(patient=False)
            sums.update(mover.checksums)
        entries = [e._replace(sha256=sums.get(e.name, ""), arrived=True) for e in entries]
        self._save(entries)
        return Plan(self.attempt, entries, final, overwrite, self.inputs)

    def _save(self, entries):
        path = self.paths.manifest(self.attempt)
        whole_files.replace_file(self.files, path, encode_manifest(entries))

    def deliver(self, **how):
        plan, done = self.stage(**how), Committed()
        directory = JobDirectory(self.files, self.paths)
        self.merged = directory.merge(plan.entries, done)
        self._save(self.merged.entries)
        directory.discard(self.merged.spent)
        directory.commit(plan._replace(entries=self.merged.entries), done)
        return done

    @property
    def replaced(self):
        return contents(self.record / "replaced")
