"""Projects, what they use, and what they may."""

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from d2po_core.errors import InvalidSpecError, QuotaExceededError
from d2po_store.database import get_row, project_of, settings_of
from d2po_store.tables import AnswerSetRow, DatasetRow, JobRow, ProjectRow
from d2po_store.views.access import OPERATORS_PROJECT, Limits, Project, ProjectUsage
from d2po_store.views.jobs import Queue, Status

_NOT_STARTED = (Status.WAITING, Status.QUEUED, Status.PAUSED)


def get_project(session: Session, name: str) -> ProjectRow:
    return get_row(session, ProjectRow, name, "project")


def limits_of(session: Session, name: str) -> Limits:
    return Limits(**get_project(session, name).limits)


def describe(session: Session, project: ProjectRow) -> Project:
    name = project.name
    usage = ProjectUsage(
        queued_jobs=_queued_jobs(session, name),
        running_jobs=running_jobs(session, name),
        stored_bytes=stored_bytes(session, name),
    )
    return Project(name=name, limits=Limits(**project.limits), usage=usage, created_at=project.created_at)


def running_jobs(session: Session, name: str) -> int:
    return _count_jobs(session, name, JobRow.status == Status.RUNNING, JobRow.queue == Queue.MAIN)


def stored_bytes(session: Session, name: str) -> int:
    sizes = (JobRow.stored_bytes, DatasetRow.size_bytes, AnswerSetRow.size_bytes)
    totals = (select(func.sum(size)).filter_by(project=name) for size in sizes)
    return sum(int(session.scalar(total) or 0) for total in totals)


def lack_of_room(session: Session, name: str, more: int = 1) -> str | None:
    limit = limits_of(session, name).max_stored_bytes
    if limit is None or (used := stored_bytes(session, name)) + more <= limit:
        return None
    wanted = f", and this needs {more:,} more" * (more > 1)
    return f"The project stores {used:,} bytes of its quota of {limit:,}{wanted}. Delete jobs or datasets."


def check_room(session: Session, more: int = 1) -> None:
    if lack := lack_of_room(session, project_of(session), more):
        raise QuotaExceededError(lack)


def admit(session: Session, more_bytes: int = 1, jobs: int = 1) -> None:
    """Refuse more jobs if they would pass a quota."""
    name = project_of(session)
    limit = limits_of(session, name).max_queued_jobs
    if limit is not None and _queued_jobs(session, name) + jobs > limit:
        raise QuotaExceededError(f"The project has reached its quota of {limit} queued jobs. Wait, or cancel some.")
    check_room(session, more_bytes)


def bucket_url(session: Session, name: str, field: str) -> str:
    """Of a registered bucket that the session's project may use."""
    project, registered = project_of(session), settings_of(session).buckets
    granted = limits_of(session, project).buckets
    known = [each for each in registered if project == OPERATORS_PROJECT or each in granted]
    if name not in known:
        raise InvalidSpecError(
            f"No such bucket is registered in D2PO_BUCKETS for this project. It has: {', '.join(known) or 'none'}.",
            field=field,
        )
    return registered[name]


def _queued_jobs(session: Session, name: str) -> int:
    return _count_jobs(session, name, JobRow.status.in_(_NOT_STARTED), JobRow.parent_id.is_(None))


def _count_jobs(session: Session, name: str, *conditions: ColumnElement[bool]) -> int:
    return session.scalar(select(func.count(JobRow.id)).where(JobRow.project == name, *conditions)) or 0
