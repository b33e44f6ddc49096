"""What a running attempt may write. Each write is refused once the job is cancelled or given to another attempt."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from d2po_core.errors import NotFoundError
from d2po_store import ledger, projects
from d2po_store.database import storable
from d2po_store.layout import attempt_folder
from d2po_store.needs import unneeded
from d2po_store.objects import Folder
from d2po_store.outages import outlasting_outage
from d2po_store.store import Store
from d2po_store.tables import CheckpointRow, JobRow, LogRow, MetricsRow
from d2po_store.views.jobs import Status

T = TypeVar("T")
_LONGEST_LOG_LINE = 4000


class Fenced(Exception):
    """The attempt does not hold its job any more."""


def get_checkpoint(session: Session, job_id: str, step: int) -> Folder:
    if not (checkpoint := session.get(CheckpointRow, (job_id, step))):
        raise NotFoundError(
            f"Job {job_id} has no checkpoint at step {step}. GET /jobs/{job_id}/checkpoints lists them."
        )
    return cast(Folder, checkpoint.folder)


@dataclass(frozen=True)
class Attempt:
    store: Store
    job_id: str
    number: int

    def key(self, name: str) -> str:
        return f"{attempt_folder(self.job_id, self.number)}/{name}"

    def in_its_project(self) -> "Attempt":
        """A job can then reach no other project's rows, whatever its spec or a model's files name."""
        return replace(self, store=self.store.within(self.job().project))

    def read(self, query: Callable[[Session], T]) -> T:
        def once() -> T:
            with self.store.read() as session:
                return query(session)

        return outlasting_outage(once)

    def job(self) -> JobRow:
        return self.read(lambda session: ledger.get_job(session, self.job_id))

    def set_progress(self, phase: str, progress: dict[str, Any] | None) -> None:
        def change(_: Session, job: JobRow) -> None:
            job.phase, job.progress = phase, progress

        self._write(change)

    def set_resolved_spec(self, spec: dict[str, Any]) -> None:
        self._write(lambda _, job: setattr(job, "resolved_spec", spec))

    def add_event(self, kind: str, message: str, data: dict[str, Any]) -> None:
        self._write(lambda session, job: ledger.add_event(session, job.id, kind, message, **data))

    def add_metrics(self, step: int, figures: dict[str, Any]) -> None:
        self._write(lambda session, job: session.merge(MetricsRow(job_id=job.id, step=step, figures=figures)))

    def pin_model(self, name: str, version: str) -> str:
        def change(_: Session, job: JobRow) -> str:
            job.model_versions = {name: version} | job.model_versions
            return str(job.model_versions[name])

        return self._write(change)

    def rewind(self, damaged: int | None = None) -> CheckpointRow | None:
        """Forget the steps after the latest checkpoint, which will be run again, and return that checkpoint.

        `damaged` is the step of one to forget first.
        """

        def change(session: Session, job: JobRow) -> CheckpointRow | None:
            session.execute(delete(CheckpointRow).filter_by(job_id=job.id, step=damaged))
            latest = next(iter(self._checkpoints(session)), None)
            undone = MetricsRow.step > (latest.step if latest else 0)
            session.execute(delete(MetricsRow).where(MetricsRow.job_id == job.id, undone))
            return latest

        return self._write(change)

    def add_checkpoint(self, step: int, folder: Folder, keep: int | None) -> None:
        """Register an uploaded checkpoint, and then remove all but the latest `keep` and those in use."""

        def change(session: Session, job: JobRow) -> list[dict[str, Any]]:
            added = session.merge(CheckpointRow(job_id=job.id, step=step, attempt=self.number, folder=dict(folder)))
            ledger.add_event(session, job.id, "checkpoint", f"Stored a checkpoint after step {step}.", step=step)
            surplus = unneeded(session, self._checkpoints(session)[keep:] if keep else [])
            for checkpoint in surplus:
                session.delete(checkpoint)
            job.crashes = 0
            job.stored_bytes += added.size_bytes - sum(checkpoint.size_bytes for checkpoint in surplus)
            if not job.halting_for and (lack := projects.lack_of_room(session, job.project, 0)):
                job.halting_for = "pause"
                ledger.add_event(session, job.id, "warning", f"{lack} The job pauses; resume it then.", code="quota")
            return [checkpoint.folder for checkpoint in surplus]

        for surplus in self._write(change):
            self.store.objects.delete(self.store.objects.sizes(surplus["prefix"]))

    def add_logs(self, lines: list[str]) -> None:
        """Not fenced: the last words of a lost attempt are worth having."""
        lines = [storable(self.store.settings.redacted(line)[:_LONGEST_LOG_LINE]) for line in lines]
        with suppress(NotFoundError), self.store.write() as session:
            ledger.get_job(session, self.job_id, lock=True)  # so that lines appear in the order of their ids
            session.add_all(LogRow(job_id=self.job_id, attempt=self.number, line=line) for line in lines)

    def _checkpoints(self, session: Session) -> list[CheckpointRow]:
        own = select(CheckpointRow).where(CheckpointRow.job_id == self.job_id)
        return list(session.scalars(own.order_by(CheckpointRow.step.desc())))

    def _write(self, change: Callable[[Session, JobRow], T]) -> T:
        def once() -> T:
            with self.store.write() as session:
                job = ledger.get_job(session, self.job_id, lock=True)
                if job.status != Status.RUNNING or job.attempt != self.number:
                    raise Fenced
                return change(session, job)

        return outlasting_outage(once)
