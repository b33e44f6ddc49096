"""Gives queued jobs to workers under leases, and takes them back when a lease runs out."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Select, delete, exists, func, select
from sqlalchemy.orm import Session

from d2po_core.specs import Resources
from d2po_store import ledger
from d2po_store.database import database_time
from d2po_store.ledger import Outcome
from d2po_store.placement import Place, Request, place
from d2po_store.store import Store
from d2po_store.tables import JobRow, SeatRow, WorkerRow
from d2po_store.views import Status, Worker

SeatKey = tuple[str, int, int]
"""Job, attempt and node."""
_QUEUE_HORIZON = 100


def key_of(seat: SeatRow) -> SeatKey:
    return seat.job_id, seat.attempt, seat.node


def live_workers(session: Session) -> Select[Any]:
    return select(WorkerRow).where(WorkerRow.expires_at > database_time(session))


class Seats:
    def __init__(self, store: Store) -> None:
        self.store = store

    def announce(self, worker: Worker) -> None:
        with self.store.write() as session:
            session.merge(WorkerRow(**worker.model_dump(mode="json"), expires_at=self._lease_end(session)))

    def withdraw(self, worker_id: str) -> None:
        """The worker takes nothing more. What it was given and has not started goes back."""
        with self.store.transition() as session:
            session.execute(delete(WorkerRow).where(WorkerRow.id == worker_id))
            for seat in self._unstarted(session, worker_id):
                self._vacate(session, seat, Outcome(ending="interrupted"))

    def assign(self, preferred_worker: str) -> None:
        """Start every queued job that fits. All of a job's nodes are reserved together or not at all."""
        with self.store.read() as session:
            if not session.scalar(select(exists().where(JobRow.status == Status.QUEUED))):
                return
        with self.store.transition() as session:
            workers = [Worker.model_validate(row) for row in session.scalars(live_workers(session))]
            # Small machines first, to keep the large ones free for the jobs that need them.
            workers.sort(key=lambda worker: (len(worker.gpus), worker.id != preferred_worker, worker.id))
            held = [Place(seat.worker_id, tuple(seat.gpus), seat.slot) for seat in session.scalars(select(SeatRow))]
            jobs = {job.id: job for job in self._queued(session)}
            requests = [
                Request(job.id, job.queue, Resources.model_validate_json(job.resources)) for job in jobs.values()
            ]
            for request, places in place(requests, workers, set().union(*(each.devices for each in held))):
                if isinstance(places, str):
                    jobs[request.job_id].waiting_for = places
                else:
                    self._seat(session, jobs[request.job_id], places)

    def take(self, worker_id: str) -> Sequence[SeatRow]:
        """The worker's new seats. Each is handed out once."""
        with self.store.write() as session:
            seats = self._unstarted(session, worker_id)
            for seat in seats:
                seat.started_at, seat.expires_at = database_time(session), self._lease_end(session)
        return seats

    def renew(self, key: SeatKey) -> bool:
        """Extend the lease, and tell whether the attempt should go on."""
        with self.store.write() as session:
            seat = session.get(SeatRow, key, with_for_update=True)
            if seat is None:
                return False
            seat.expires_at = self._lease_end(session)
            return _is_current(ledger.get_job(session, seat.job_id), seat)

    def release(self, key: SeatKey, outcome: Outcome | None) -> None:
        """Free the devices. The outcome counts only if this attempt still holds the job."""
        with self.store.transition() as session:
            if seat := session.get(SeatRow, key, with_for_update=True):
                self._vacate(session, seat, outcome)

    def reclaim_expired(self) -> None:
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
                self._vacate(session, seat, lost if seat.started_at else Outcome(ending="interrupted"))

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
        place_in_line = func.row_number().over(partition_by=(JobRow.queue, JobRow.resources), order_by=JobRow.turn)
        line = select(JobRow.id, place_in_line.label("place")).where(JobRow.status == Status.QUEUED).subquery()
        heads = select(JobRow).join(line, line.c.id == JobRow.id).where(line.c.place <= _QUEUE_HORIZON)
        return session.scalars(heads.order_by(JobRow.turn, JobRow.id)).all()

    @staticmethod
    def _unstarted(session: Session, worker_id: str) -> Sequence[SeatRow]:
        unstarted = select(SeatRow).where(SeatRow.worker_id == worker_id, SeatRow.started_at.is_(None))
        return session.scalars(unstarted.with_for_update()).all()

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
        if seat.started_at and seat.gpus:
            hours = len(seat.gpus) * (database_time(session) - seat.started_at) / timedelta(hours=1)
            job.gpu_hours += hours
            if job.parent_id:
                ledger.get_job(session, job.parent_id, lock=True).gpu_hours += hours
        if outcome and _is_current(job, seat):
            ledger.conclude(session, job, outcome, self.store.settings.max_crashes)


def _is_current(job: JobRow, seat: SeatRow) -> bool:
    return job.status == Status.RUNNING and job.attempt == seat.attempt
