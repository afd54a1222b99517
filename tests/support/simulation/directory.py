"""Where ranks write: a sandbox, or the job's directory itself."""

from condor_mpi.model.files.manifest import FILE, Entry

STATE = "state."  # how the name of a checkpoint file starts
HALF = "half of "  # and the text of one that is not finished


class Directory:
    def __init__(self, files):
        self.files = files
        self.changed = {}  # when each file was last written, if it was in this attempt
        self.shared = {}  # each file as --script last copied it

    def write(self, name, file, when):
        self.files[name], self.changed[name] = file, when

    def new(self):
        return {name: self.files[name] for name in self.changed}

    def state(self):
        return {name: file for name, file in self.files.items() if name.startswith(STATE)}


def entries_of(files, node):
    return [
        Entry(name, name, FILE, len(file.text), 0o644, file.mtime, node)
        for name, file in sorted(files.items())
    ]
