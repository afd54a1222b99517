"""List the jobs and arrays to show when the user names none."""

from __future__ import annotations

import logging
import os
import pwd
from contextlib import suppress
from pathlib import Path

from condor_mpi.access.errors import ScheddError
from condor_mpi.access.follow.lookup import JobInfo, look_up
from condor_mpi.access.follow.record import Record
from condor_mpi.access.follow.status import ENDED, Status, state_of, status_of
from condor_mpi.access.groups.cluster import IS_MEMBER
from condor_mpi.access.htcondor import schedd
from condor_mpi.access.htcondor.schedd import ClassAd
from condor_mpi.access.study.array import Array
from condor_mpi.access.study.attributes import STUDY, TASK_LOG
from condor_mpi.batch.htcondor.job_attributes import decoded
from condor_mpi.model.errors import CondorMpiError
from condor_mpi.model.files.paths import RECORDS

_RECENT = 10


def own_ads() -> list[ClassAd]:
    """The ad of each of the user's MPI jobs in the queue. Root gets everyone's."""
    one_node = 'WantIOProxy && regexp("wrapper$", Cmd)'
    ours = f"JobUniverse == {schedd.PARALLEL} || {IS_MEMBER} ? ProcId == 0 : {one_node}"
    if uid := os.geteuid():
        owner = schedd.bindings().classad.quote(pwd.getpwuid(uid).pw_name)
        ours = f"Owner == {owner} && ({ours})"
    return schedd.queued(ours)


def list_jobs() -> list[Status]:
    """The latest jobs that ran from the current directory, then the user's jobs in the queue."""
    here = filter(Record.exists, map(Record, sorted((Path.cwd() / RECORDS).glob("*"))))
    records = sorted(here, key=lambda record: record.folder.stat().st_mtime)
    try:
        queued = [JobInfo.of_ad(ad, True) for ad in own_ads()]
    except ScheddError as error:
        if not records:
            raise
        logging.getLogger("condor_mpi").warning("only the run records here are listed: %s", error)
        queued = []
    taken = {os.path.realpath(info.record.folder) for info in queued if info.attempts()}
    rest = [record for record in records if os.path.realpath(record.folder) not in taken]
    past = [JobInfo(record.folder.name, record, None, False) for record in rest[-_RECENT:]]
    # A spool outlives its job for a while, so an ended job can look as if it still ran. Only the
    # schedd's history knows better.
    past = [s if state_of(s) in ENDED else look_up(str(s.record.folder)) for s in past]
    return [status_of(info) for info in (*past, *queued)]


def list_arrays() -> list[Array]:
    """The user's arrays that are in the queue."""
    with suppress(CondorMpiError, OSError):
        ads = schedd.queued(f"{TASK_LOG} =!= undefined", [STUDY])
        folders = dict.fromkeys(Path(decoded(schedd.value(ad, STUDY))) for ad in ads)
        return [Array(folder) for folder in folders if os.access(folder, os.R_OK)]
    return []
