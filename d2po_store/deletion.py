"""Deletes rows at once, and leaves their objects to the trash."""

from collections.abc import Iterator

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from d2po_core.errors import ConflictError
from d2po_core.specs.kinds import JOB_KINDS
from d2po_store import controls, ledger
from d2po_store.benchmarks import get_answers
from d2po_store.datasets import get_dataset
from d2po_store.layout import answers_key, job_folder, upload_key
from d2po_store.needs import why_needed
from d2po_store.tables import (
    BallotBoxRow,
    CheckpointRow,
    DatasetRow,
    DependencyRow,
    EventRow,
    JobRow,
    LabelRow,
    LogRow,
    MentionRow,
    MetricsRow,
    SeatRow,
    ServerTurnRow,
    TrackedRunRow,
    VoteRow,
)
from d2po_store.trash import sweep_later
from d2po_store.views.jobs import Status

_OF_A_JOB = (
    SeatRow,
    ServerTurnRow,
    EventRow,
    LogRow,
    MetricsRow,
    CheckpointRow,
    LabelRow,
    MentionRow,
    TrackedRunRow,
    BallotBoxRow,
    VoteRow,
    DependencyRow,
)


def delete_job(session: Session, job_id: str) -> None:
    """With its children, and with the dataset that it checked."""
    job = ledger.get_job(session, job_id, lock=True)
    if not job.status.has_ended:
        raise ConflictError(f"It is {job.status}. Cancel job {job.id} first.")
    parent = ledger.get_job(session, job.parent_id) if job.parent_id else None
    if parent and parent.status not in (Status.SUCCEEDED, Status.CANCELLED):  # a failed one may be resumed
        raise ConflictError(f"It is part of job {parent.id}, which is {parent.status}.")
    family = list(_children_first(session, job))
    if busy := [each for each in family if each.kind in JOB_KINDS and not each.status.has_ended]:
        raise ConflictError(f"Its part {busy[0].id} is {busy[0].status}. Cancel that first.")
    ids = [each.id for each in family]
    dataset = session.scalar(select(DatasetRow).where(DatasetRow.check_id == job.id))
    if needed := why_needed(session, [*ids, dataset.id] if dataset else ids, besides=ids):
        raise ConflictError(f"{min(needed)} is still needed: {needed[min(needed)]}.")
    if dataset:
        session.execute(delete(DatasetRow).where(DatasetRow.id == dataset.id))
        sweep_later(session, upload_key(dataset.id))
    session.execute(delete(DependencyRow).where(DependencyRow.needs_id.in_(ids)))
    for table in _OF_A_JOB:
        session.execute(delete(table).where(table.job_id.in_(ids)))
    for each in ids:
        session.execute(delete(JobRow).where(JobRow.id == each))
        sweep_later(session, job_folder(each))


def delete_dataset(session: Session, dataset_id: str) -> None:
    dataset = get_dataset(session, dataset_id)
    if reason := why_needed(session, [dataset.id], besides=[dataset.check_id]).get(dataset.id):
        raise ConflictError(f"The dataset is still needed: {reason}.")
    if not dataset.check.status.has_ended:
        controls.cancel(session, dataset.check_id)
    delete_job(session, dataset.check_id)


def delete_answers(session: Session, answers_id: str) -> None:
    answers = get_answers(session, answers_id)
    if reason := why_needed(session, [answers.id]).get(answers.id):
        raise ConflictError(f"The answers are still needed: {reason}.")
    session.delete(answers)
    sweep_later(session, answers_key(answers.id))


def _children_first(session: Session, job: JobRow) -> Iterator[JobRow]:
    for child in ledger.children_of(session, job.id):
        yield from _children_first(session, child)
    yield job
