"""Which job is meant, and what the schedd and its run record say of it now."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from condor_mpi.access.errors import IsArrayError, ScheddError, UnknownJobError
from condor_mpi.access.follow.record import Attempt, Record
from condor_mpi.access.groups.cluster import Group, size_of
from condor_mpi.access.htcondor import schedd
from condor_mpi.access.htcondor.schedd import ClassAd, value
from condor_mpi.access.study.attributes import AFTER, DUE, STUDY, TASK_LOG
from condor_mpi.batch.htcondor.job_attributes import decoded
from condor_mpi.model.files.lines import Line
from condor_mpi.model.files.paths import RECORDS, SPOOL_FOLDER, STUDIES, SpoolPaths, own_spool
from condor_mpi.model.values import shown

_JOB_ID = re.compile(r"(\d{1,9})(?:\.(\d{1,9}))?", re.ASCII)


class JobInfo:
    """What is known about one job: its run record, and its ad (its attributes in the schedd).

    `ad` is None if only the record knows the job. `queued` says whether it is still in the queue.
    """

    def __init__(self, id_: str, record: Record, ad: ClassAd | None, queued: bool) -> None:
        self.id, self.record, self.ad, self.queued = id_, record, ad, queued
        self._group: Group | None = None

    @classmethod
    def of_ad(cls, ad: ClassAd, queued: bool) -> JobInfo:
        id_ = schedd.job_id(ad)
        info = cls(id_, Record(Path(value(ad, "Iwd", "/"), RECORDS, id_)), ad, queued)
        if not queued and not info.attempts():  # a later job may have taken its number
            earlier = map(Record, info.record.folder.parent.glob(f"{id_}.before-*"))
            info.record = next((r for r in earlier if _belongs(r, ad)), info.record)
        return info

    def refresh(self) -> JobInfo:
        """Ask the schedd again, if the job was in its queue. Returns this same object."""
        if self.queued:
            self.ad, self.queued = schedd.find(self.id)
            if self._group:
                self._group.refresh()
        return self

    @property
    def group(self) -> Group | None:
        """The job's group, or None if it is not one. For a group, `ad` is that of node 0."""
        if not self._group and size_of(self.ad):
            self._group = Group(self.ad)
            if self.queued:
                self._group.refresh()
        return self._group

    def get(self, attribute: str, default: object = None) -> ClassAd:
        return value(self.ad, attribute, default)

    @property
    def waits_for(self) -> list[str]:
        """The jobs that must end before this one is released."""
        status = self.get("JobStatus")
        is_waiting = status == schedd.HELD or (status == schedd.IDLE and not self.get(DUE))
        return decoded(self.get(AFTER, "")).split() if is_waiting else []

    @property
    def suspended(self) -> list[str]:
        """The ids under which HTCondor has suspended the job. A group has one for each member."""
        ads = self.group.members if self.group else [self.ad]
        return [schedd.job_id(ad) for ad in ads if value(ad, "JobStatus") == schedd.SUSPENDED]

    @property
    def ran_under_htcondor(self) -> bool:
        """By its run record. Only HTCondor's global ids have a `#`."""
        return "#" in self.header().get("global_id", "")

    @property
    def is_parallel(self) -> bool:
        return bool(self.get("JobUniverse") == schedd.PARALLEL)

    @property
    def parallel_shadow_began(self) -> int:
        """When this parallel job's shadow started. 0 if it has none, or is not a parallel job."""
        return int(self.get("ShadowBday", 0)) if self.queued and self.is_parallel else 0

    def attempts(self) -> list[Attempt]:
        """The record's attempts. Empty if it is unreadable, or of another job with this number."""
        try:
            ours = self.ad is None or _belongs(self.record, self.ad)
            return self.record.attempts() if ours else []
        except PermissionError:
            return []

    def last_attempt(self) -> Attempt:
        attempts = self.attempts()
        return attempts[-1] if attempts else Attempt(0)

    def header(self) -> Line:
        return self.record.header() if self.attempts() else {}

    def spool(self) -> SpoolPaths | None:
        """The job's private folder on the access point, or None if that is not known.

        The record names the folder. But a full disk may have kept the record from being written, so
        for a job in the queue the path can also be worked out from the ad.
        """
        if folder := self.header().get("spool"):
            return SpoolPaths(folder)
        if not self.queued:
            return None
        if self.is_parallel:
            return SpoolPaths(f"{schedd.spool_of(self.ad)}/{SPOOL_FOLDER}")
        return SpoolPaths(own_spool(self.get("Iwd"), self.id, self.get("QDate")))


def _belongs(record: Record, ad: ClassAd) -> bool:
    """False if another job wrote this record. Job numbers can repeat, but global ids do not."""
    return record.header().get("global_id") in (None, value(ad, "GlobalJobId"))


def look_up(name: str) -> JobInfo:
    """Find a job by its id in the queue or history, or by the name or path of its run record."""
    name = name.strip()
    if number := _JOB_ID.fullmatch(name):
        return _by_number(f"{int(number[1])}.{int(number[2] or 0)}")
    path = Path(os.path.abspath(name))
    if path.parent.match(STUDIES):
        raise IsArrayError(name, path.resolve())
    for folder in (Path.cwd() / RECORDS / name, path, *[path.parent] * os.path.isfile(path)):
        if (record := Record(folder)).exists():
            return _by_record(record)
    raise UnknownJobError(
        f"there is no job {shown(name)}.",
        next_step=f"give a number such as 412, a name in {RECORDS}/, or the path of a run record.",
    )


def _by_number(id_: str) -> JobInfo:
    here = Record(Path.cwd() / RECORDS / id_)
    try:
        ad, queued = schedd.find(id_)
    except ScheddError:
        if not here.exists():
            raise
        ad = None
    array, cluster = Path.cwd() / STUDIES / id_.partition(".")[0], id_.partition(".")[0]
    if value(ad, TASK_LOG):
        raise IsArrayError(cluster, Path(decoded(value(ad, STUDY))))
    if ad is None and array.exists() and not here.exists():
        raise IsArrayError(cluster, array.resolve())
    if ad is None and here.exists():
        return JobInfo(id_, here, None, False)
    if ad is None:
        raise UnknownJobError(
            f"there is no job {id_} in the queue, the history or ./{RECORDS}/.",
            next_step="`condor-mpi status` lists your jobs.",
        )
    if value(ad, "ProcId") and (value(ad, "JobUniverse") == schedd.PARALLEL or size_of(ad)):
        return _by_number(f"{value(ad, 'ClusterId')}.0")
    info = JobInfo.of_ad(ad, queued)
    if not queued and not info.attempts() and here.exists() and _belongs(here, ad):
        info.record = here  # its directory has been moved
    return info


def _by_record(record: Record) -> JobInfo:
    id_ = record.header().get("job", record.folder.name)
    if (number := _JOB_ID.fullmatch(id_)) and number[2]:
        with suppress(ScheddError):
            ad, queued = schedd.find(id_)
            if ad is not None and _belongs(record, ad):
                return JobInfo(id_, record, ad, queued)
    return JobInfo(id_, record, None, False)
