"""List or recover the output that jobs kept on this host."""

from __future__ import annotations

from condor_mpi.node.files.kept import manage


def main(argv: list[str]) -> int:
    return manage("condor-mpi kept", argv)
