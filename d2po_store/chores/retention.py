"""Removes what has outlived the operator's `D2PO_KEEP_*` settings, unless something needs it."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, delete, func, select

from d2po_core.errors import ConflictError, NotFoundError
from d2po_core.specs.kinds import JOB_KINDS
from d2po_store import ledger
from d2po_store.database import database_time
from d2po_store.deletion import delete_job
from d2po_store.layout import cache_folder, job_folder
from d2po_store.needs import unneeded
from d2po_store.store import Store
from d2po_store.tables import CheckpointRow, DeliveryRow, JobRow, ProjectRow, ReplyRow, VoteRow
from d2po_store.trash import sweep_later
from d2po_store.views.jobs import Kind, Status


def apply_retention(store: Store) -> None:
    with store.read() as session:
        names = session.scalars(select(ProjectRow.name)).all()
        now = database_time(session)
    for name in names:
        _Retention(store.within(name), name, now).apply()


@dataclass(frozen=True)
class _Retention:
    store: Store
    project: str
    now: datetime

    def apply(self) -> None:
        settings = self.store.settings
        stale = self._ago(settings.keep_caches_days)
        self._delete_jobs(JobRow.kind == Kind.PREVIEW, JobRow.finished_at < stale)
        if settings.keep_jobs_days:
            reviewed = select(JobRow.turn).where(JobRow.id.in_(select(VoteRow.job_id)))  # no job can make votes again
            self._delete_jobs(
                JobRow.kind.in_(JOB_KINDS),
                JobRow.id.not_in(reviewed),
                JobRow.finished_at < self._ago(settings.keep_jobs_days),
            )
        is_timed = JobRow.spec["training"]["checkpoint_every"].as_integer().is_(None)
        self._delete_checkpoints(JobRow.status == Status.SUCCEEDED, is_timed, JobRow.finished_at < stale)
        if settings.keep_checkpoints_days:
            self._delete_checkpoints(JobRow.finished_at < self._ago(settings.keep_checkpoints_days))
        with self.store.write() as session:
            session.execute(delete(DeliveryRow).where(DeliveryRow.due_at.is_(None), DeliveryRow.created_at < stale))
            # Counted from the start of the oldest unfinished job, which must find what it has used when it resumes.
            started = select(func.min(JobRow.started_at)).where(JobRow.status.in_(ledger.UNFINISHED))
            since = session.scalar(started) or self.now
            if settings.keep_verdicts_days:
                before = since - timedelta(days=settings.keep_verdicts_days)
                session.execute(delete(ReplyRow).where(ReplyRow.created_at < before))
        objects = self.store.objects
        objects.delete(
            objects.written_before(cache_folder(self.project), since - timedelta(days=settings.keep_caches_days))
        )

    def _ago(self, days: float) -> datetime:
        return self.now - timedelta(days=days)

    def _delete_jobs(self, *conditions: ColumnElement[bool]) -> None:
        expired = select(JobRow.id).where(JobRow.parent_id.is_(None), *conditions)
        with self.store.read() as session:
            ids = session.scalars(expired.order_by(JobRow.id.desc())).all()  # what is built on a job is newer
        for job_id in ids:
            with suppress(ConflictError, NotFoundError), self.store.transition() as session:
                delete_job(session, job_id)

    def _delete_checkpoints(self, *conditions: ColumnElement[bool]) -> None:
        owners = select(JobRow.id).where(JobRow.id.in_(select(CheckpointRow.job_id)), *conditions)
        with self.store.read() as session:
            ids = session.scalars(owners).all()
        for job_id in ids:
            with self.store.transition() as session:
                if not session.scalar(owners.where(JobRow.id == job_id)):  # it was resumed meanwhile
                    continue
                for checkpoint in unneeded(
                    session, session.scalars(select(CheckpointRow).filter_by(job_id=job_id)).all()
                ):
                    session.delete(checkpoint)
                sweep_later(session, job_folder(job_id))
