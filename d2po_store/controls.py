"""What a user can do to a job. Each reaches the job's children too."""

from sqlalchemy.orm import Session

from d2po_core.errors import ConflictError
from d2po_core.specs.kinds import JOB_KINDS
from d2po_store import ledger
from d2po_store.tables import JobRow
from d2po_store.views.jobs import JobChange, Status


def cancel(session: Session, job_id: str) -> JobRow:
    """Takes effect at once: the attempt's later writes are refused, and its worker ends its processes."""
    job = ledger.get_job(session, job_id, lock=True)
    if not job.status.has_ended:
        ledger.move(session, job, Status.CANCELLED, "Cancelled.")
        for child in reversed(ledger.children_of(session, job.id)):  # before those that they wait for
            if not child.status.has_ended:
                cancel(session, child.id)
    elif job.status != Status.CANCELLED:
        raise ConflictError(f"The job has already {job.status}.")
    return job


def pause(session: Session, job_id: str) -> JobRow:
    """A running job first finishes its update and stores a checkpoint."""
    job = ledger.get_job(session, job_id, lock=True)
    if job.status.has_ended:
        raise ConflictError(f"The job has already ended as {job.status}.")
    if job.status == Status.RUNNING:
        job.halting_for = job.halting_for or "pause"
    elif job.status != Status.PAUSED:
        ledger.move(session, job, Status.PAUSED, "Paused.")
    for child in ledger.children_of(session, job.id):
        if not child.status.has_ended:
            pause(session, child.id)
    return job


def resume(session: Session, job_id: str) -> JobRow:
    """Go on with a paused or failed job, from its last checkpoint and with the verdicts that it has."""
    job = ledger.get_job(session, job_id, lock=True)
    parent = ledger.get_job(session, job.parent_id, lock=True) if job.parent_id else None
    if job.status in (Status.SUCCEEDED, Status.CANCELLED):
        raise ConflictError(f"Only a paused or failed job can be resumed, and this one is {job.status}.")
    if job.status == Status.FAILED and job.kind not in JOB_KINDS:
        raise ConflictError(f"A failed {job.kind} cannot be resumed. Submit it again.")
    if parent and parent.status == Status.CANCELLED:
        raise ConflictError("The job that it is part of was cancelled.")
    _resume(session, parent if parent and parent.status == Status.FAILED else job, retry=job.status == Status.FAILED)
    return job


def amend(session: Session, job_id: str, change: JobChange) -> JobRow:
    job = ledger.get_job(session, job_id, lock=True)
    if change.labels is not None:
        ledger.set_labels(session, job, change.labels)
    if change.priority is not None:
        job.priority = change.priority
        for child in ledger.children_of(session, job.id):
            amend(session, child.id, JobChange(priority=change.priority))
    return job


def _resume(session: Session, job: JobRow, *, retry: bool) -> None:
    for child in ledger.children_of(session, job.id):
        if not child.status.has_ended or (retry and child.status == Status.FAILED):
            _resume(session, ledger.get_job(session, child.id, lock=True), retry=retry)
    if job.halting_for == "pause":
        job.halting_for = None
    if job.status not in (Status.PAUSED, Status.FAILED):
        return
    for needed in ledger.needs_of(session, job):
        if needed.status.has_ended and not ledger.serves(needed, job):
            raise ConflictError(f"It needs {ledger.describe_need(needed)}, which ended as {needed.status}.")
    if job.status == Status.FAILED:
        job.error, job.crashes, job.seconds_run = None, 0, 0
    ledger.go_on(session, job, "Resumed.")
