"""Gives queued jobs to workers under leases, and takes them back when a lease runs out."""

import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Select, delete, exists, select, update
from sqlalchemy.orm import Session

from d2po_core.specs import Resources
from d2po_store import ledger, projects
from d2po_store.database import database_time, insert_into
from d2po_store.layout import attempt_folder
from d2po_store.outcomes import Outcome, conclude
from d2po_store.placement import Place, Request, place
from d2po_store.store import Store
from d2po_store.tables import JobRow, SeatRow, WorkerRow
from d2po_store.trash import sweep_later
from d2po_store.views.jobs import Queue, Status
from d2po_store.views.workers import Worker

SeatKey = tuple[str, int, int]
"""Job, attempt and node."""
OVER_QUOTA = "room within the project's quota"
_QUEUE_HORIZON = 100
_RECONNECT_SECONDS = 2


def key_of(seat: SeatRow) -> SeatKey:
    return seat.job_id, seat.attempt, seat.node


def live_workers(session: Session) -> Select[Any]:
    return select(WorkerRow).where(WorkerRow.expires_at > database_time(session))


def connected_workers(session: Session) -> list[Worker]:
    """Those last heard from come first, since a dead one lingers."""
    return list(
        map(Worker.model_validate, session.scalars(live_workers(session).order_by(WorkerRow.expires_at.desc())))
    )


class Seats:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._trust_leases_from = 0.0

    def announce(self, worker: Worker) -> None:
        with self.store.write() as session:
            expiry = {"expires_at": self._lease_end(session)}
            row = insert_into(session, WorkerRow).values(worker.model_dump(mode="json") | expiry)
            session.execute(row.on_conflict_do_update(index_elements=["id"], set_=expiry))

    def withdraw(self, worker_id: str, *, is_leaving: bool = True) -> None:
        """The worker takes nothing more. What it was given and has not started goes back."""
        with self.store.transition() as session:
            session.execute(delete(WorkerRow).where(WorkerRow.id == worker_id))
            for seat in self._unstarted(session, worker_id):
                self._vacate(session, seat, Outcome(ending="interrupted"))
            session.execute(update(SeatRow).where(SeatRow.worker_id == worker_id).values(is_leaving=is_leaving))

    def assign(self, preferred_worker: str | None) -> None:
        """Start every queued job that fits. All of a job's nodes are reserved together or not at all."""
        with self.store.read() as session:
            if not session.scalar(select(exists().where(JobRow.status == Status.QUEUED))):
                return
        with self.store.transition() as session:
            workers = connected_workers(session)
            # Small machines first, to keep the large ones free for the jobs that need them.
            workers.sort(key=lambda worker: (len(worker.gpus), worker.id != preferred_worker))
            held = [Place(seat.worker_id, tuple(seat.gpus), seat.slot) for seat in session.scalars(select(SeatRow))]
            jobs = {job.id: job for job in self._queued(session)}
            requests = _within_quotas(session, jobs.values())
            for request, places in place(requests, workers, set().union(*(each.devices for each in held))):
                if isinstance(places, str):
                    jobs[request.job_id].waiting_for = places
                else:
                    self._seat(session, jobs[request.job_id], places)
                    _close_to_more(session, request, [w for w in workers if w.id in {p.worker_id for p in places}])

    def has_new(self, worker_id: str) -> bool:
        with self.store.read() as session:
            return bool(session.scalar(select(exists().where(*_new_at(worker_id)))))

    def take(self, worker_id: str) -> Sequence[SeatRow]:
        """The worker's new seats. Each is handed out once."""
        with self.store.write() as session:
            seats = self._unstarted(session, worker_id)
            for seat in seats:
                seat.started_at, seat.expires_at = database_time(session), self._lease_end(session)
        return seats

    def renew(self, key: SeatKey) -> str | None:
        """Extend the lease. Returns `go`, or what the attempt should halt for, or None if it has lost the job."""
        with self.store.write() as session:
            seat = session.get(SeatRow, key, with_for_update=True)
            if seat is None:
                return None
            seat.expires_at = self._lease_end(session)
            job = ledger.get_job(session, seat.job_id, lock=True)
            if not _is_current(job, seat):
                return None
            if (limit := job.spec.get("time_limit_seconds")) and job.seconds_run + _seconds_held(session, seat) > limit:
                job.halting_for = "time_limit"
            return job.halting_for or "go"

    def release(self, key: SeatKey, outcome: Outcome | None) -> None:
        """Free the devices. The outcome counts only if this attempt still holds the job."""
        with self.store.transition() as session:
            if seat := session.get(SeatRow, key, with_for_update=True):
                self._vacate(session, seat, outcome)
            else:  # it was given up for lost, and may have written since
                sweep_later(session, attempt_folder(*key[:2]))

    def doubt_leases(self) -> None:
        """After an outage every lease looks expired, until its holder has had time to renew it."""
        self._trust_leases_from = time.monotonic() + self.store.settings.lease_seconds + _RECONNECT_SECONDS

    def reclaim_expired(self) -> None:
        if time.monotonic() < self._trust_leases_from:
            return
        with self.store.read() as session:
            now = database_time(session)
            if not any(
                session.scalar(select(exists().where(table.expires_at < now))) for table in (SeatRow, WorkerRow)
            ):
                return
        with self.store.transition() as session:
            session.execute(delete(WorkerRow).where(WorkerRow.expires_at < now))
            for seat in session.scalars(select(SeatRow).where(SeatRow.expires_at < now).with_for_update()).all():
                lost = Outcome(ending="crashed", message=f"Worker {seat.worker_id} stopped answering.")
                self._vacate(
                    session, seat, lost if seat.started_at and not seat.is_leaving else Outcome(ending="interrupted")
                )

    def set_meeting_point(self, key: SeatKey, address: str) -> None:
        with self.store.write() as session:
            if seat := session.get(SeatRow, key, with_for_update=True):
                seat.meeting_point = address

    def meeting_point(self, key: SeatKey) -> str | None:
        with self.store.read() as session:
            first = session.get(SeatRow, (*key[:2], 0))
            return first.meeting_point if first else None

    def _lease_end(self, session: Session) -> datetime:
        return database_time(session) + timedelta(seconds=self.store.settings.lease_seconds)

    @staticmethod
    def _queued(session: Session) -> Sequence[JobRow]:
        """The first few of each sort of request, so that no number of jobs that cannot start hides one that can."""
        queued = select(JobRow).filter_by(status=Status.QUEUED)
        sorts = session.execute(
            queued.with_only_columns(JobRow.queue, JobRow.project, JobRow.resources).distinct()
        ).all()
        heads = queued.order_by(JobRow.priority.desc(), JobRow.turn, JobRow.id).limit(_QUEUE_HORIZON)
        jobs = [job for sort in sorts for job in session.scalars(heads.filter_by(**sort._asdict()))]
        return sorted(jobs, key=lambda job: (-job.priority, job.turn, job.id))

    @staticmethod
    def _unstarted(session: Session, worker_id: str) -> Sequence[SeatRow]:
        return session.scalars(select(SeatRow).where(*_new_at(worker_id)).with_for_update()).all()

    def _seat(self, session: Session, job: JobRow, places: list[Place]) -> None:
        names = ", ".join(each.worker_id for each in places)
        ledger.move(session, job, Status.RUNNING, f"Attempt {job.attempt + 1} starts on {names}.")
        session.add_all(
            SeatRow(
                job_id=job.id,
                attempt=job.attempt,
                node=node,
                nodes=len(places),
                worker_id=each.worker_id,
                slot=each.slot,
                gpus=list(each.gpus),
                expires_at=self._lease_end(session),
            )
            for node, each in enumerate(places)
        )

    def _vacate(self, session: Session, seat: SeatRow, outcome: Outcome | None) -> None:
        session.delete(seat)
        job = ledger.get_job(session, seat.job_id, lock=True)
        seconds = _seconds_held(session, seat)
        job.seconds_run += seconds * (seat.node == 0)
        payer: JobRow | None = job
        while payer and seat.gpus:
            payer.gpu_hours += len(seat.gpus) * seconds / 3600
            payer = ledger.get_job(session, payer.parent_id, lock=True) if payer.parent_id else None
        if outcome and _is_current(job, seat):
            conclude(session, job, outcome)
        sweep_later(session, attempt_folder(seat.job_id, seat.attempt))


def _within_quotas(session: Session, jobs: Iterable[JobRow]) -> Iterator[Request]:
    """Each job is looked at only once those before it have been seated, so that they count."""
    limit_of = cache(lambda project: projects.limits_of(session, project).max_running_jobs)
    is_full = cache(lambda project: projects.lack_of_room(session, project))
    for job in jobs:
        limit = limit_of(job.project)
        if job.queue == Queue.MAIN and limit is not None and projects.running_jobs(session, job.project) >= limit:
            job.waiting_for = f"{OVER_QUOTA} of {limit} running jobs"
        elif job.queue == Queue.MAIN and is_full(job.project):
            job.waiting_for = f"{OVER_QUOTA} of stored bytes"
        else:
            yield Request(job.id, job.queue, Resources.model_validate_json(job.resources))


def _close_to_more(session: Session, request: Request, chosen: list[Worker]) -> None:
    for worker in chosen:
        if worker.takes_one_job and request.queue == Queue.MAIN:
            worker.queues.remove(Queue.MAIN)
            session.execute(update(WorkerRow).where(WorkerRow.id == worker.id).values(queues=worker.queues))


def _new_at(worker_id: str) -> tuple[ColumnElement[bool], ...]:
    return SeatRow.worker_id == worker_id, SeatRow.started_at.is_(None)


def _seconds_held(session: Session, seat: SeatRow) -> float:
    return (database_time(session) - seat.started_at).total_seconds() if seat.started_at else 0


def _is_current(job: JobRow, seat: SeatRow) -> bool:
    return job.status == Status.RUNNING and job.attempt == seat.attempt
