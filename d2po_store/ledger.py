"""A job's life. Every change of status is made by `move`, inside `Store.transition`, together with its event."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from d2po_core.specs import Resources
from d2po_store.database import get_row, project_of, settings_of, storable
from d2po_store.ids import new_id
from d2po_store.mentions import note_spec
from d2po_store.notices import announce
from d2po_store.tables import DependencyRow, EventRow, JobRow, LabelRow, utc_now
from d2po_store.views.jobs import Kind, Queue, Status

_NEXT = {
    Status.WAITING: {Status.QUEUED, Status.PAUSED, Status.FAILED, Status.CANCELLED},
    Status.QUEUED: {Status.RUNNING, Status.PAUSED, Status.CANCELLED},
    Status.RUNNING: set(Status) - {Status.RUNNING},
    Status.PAUSED: {Status.WAITING, Status.QUEUED, Status.FAILED, Status.CANCELLED},
    Status.FAILED: {Status.WAITING, Status.QUEUED},
}
_LIGHT_KINDS = (Kind.CHECK_DATASET, Kind.CHECK_ACCESS, Kind.IMPORT_MODEL, Kind.PREVIEW, Kind.SWEEP)
UNFINISHED = [status for status in Status if not status.has_ended]


def get_job(session: Session, job_id: str, *, lock: bool = False) -> JobRow:
    return get_row(session, JobRow, job_id, "job", lock=lock)


def children_of(session: Session, job_id: str, kinds: Sequence[Kind] = tuple(Kind)) -> Sequence[JobRow]:
    children = session.scalars(select(JobRow).where(JobRow.parent_id == job_id).order_by(JobRow.id))
    return [child for child in children if child.kind in kinds]


def needs_of(session: Session, job: JobRow) -> Sequence[JobRow]:
    needed = select(DependencyRow.needs_id).filter_by(job_id=job.id)  # SQLite would start a join from all the jobs
    return session.scalars(select(JobRow).where(JobRow.id.in_(needed))).all()


def add_event(session: Session, job_id: str, kind: str, message: str, **data: Any) -> None:
    message = storable(settings_of(session).redacted(message))
    session.add(EventRow(job_id=job_id, kind=kind, message=message, data=data))


def submit(
    session: Session,
    spec: dict[str, Any],
    *,
    needs: Sequence[JobRow] = (),
    first: Sequence[dict[str, Any]] = (),
    parent: JobRow | None = None,
) -> JobRow:
    """The job waits for those of `needs` that have not ended, and for children with the specs in `first`."""
    job_id, kind = new_id("job"), Kind(spec["kind"])
    job = JobRow(
        id=job_id,
        project=parent.project if parent else project_of(session),
        kind=kind,
        status=Status.WAITING,
        queue=Queue.LIGHT if kind in _LIGHT_KINDS else Queue.MAIN,
        turn=parent.turn if parent else job_id,
        priority=parent.priority if parent else spec.get("priority", 0),
        labels={},
        resources=Resources(**spec.get("resources", {})).model_dump_json(),
        parent_id=parent and parent.id,
        model_versions=parent.model_versions if parent else {},
        spec=spec,
    )
    session.add(job)
    session.flush()
    note_spec(session, job)
    set_labels(session, job, spec.get("labels", {}) | (parent.labels if parent else {}))
    needs = [*needs, *(submit(session, child, parent=job) for child in first)]
    go_on(session, job, "Submitted.", [needed for needed in needs if not needed.status.has_ended])
    return job


def set_labels(session: Session, job: JobRow, labels: dict[str, str]) -> None:
    if job.labels:
        session.execute(delete(LabelRow).where(LabelRow.job_id == job.id))
    job.labels = labels
    session.add_all(LabelRow(job_id=job.id, name=name, value=value) for name, value in labels.items())


def go_on(session: Session, job: JobRow, message: str, new_needs: Sequence[JobRow] = ()) -> None:
    """Queue the job, or have it wait for whatever it needs that has not ended."""
    session.add_all(DependencyRow(job_id=job.id, needs_id=needs_id) for needs_id in {each.id for each in new_needs})
    if not (reason := _awaited(session, job)):
        move(session, job, Status.QUEUED, message)
        return
    move(session, job, Status.WAITING, f"Waiting for {reason}.")
    job.waiting_for = reason


def move(session: Session, job: JobRow, status: Status, message: str) -> None:
    is_new = job.status == status == Status.WAITING
    assert is_new or status in _NEXT[job.status], f"a {job.status} job cannot become {status}"
    job.status, job.phase, job.progress, job.waiting_for, job.halting_for = status, None, None, None, None
    add_event(session, job.id, "status", message, status=status.value)
    if status == Status.QUEUED:
        session.info["wake"].add(job.queue)
    elif status == Status.RUNNING:
        job.attempt += 1
        job.started_at = job.started_at or utc_now()
    job.finished_at = utc_now() if status.has_ended else None
    announce(session, job)
    if status.has_ended:
        _tell_dependants(session, job)


def fail(session: Session, job: JobRow, error: dict[str, Any]) -> None:
    job.error = error | {"message": storable(settings_of(session).redacted(error["message"]))}
    move(session, job, Status.FAILED, error["message"])


def serves(ended: JobRow, dependant: JobRow) -> bool:
    """A parent decides for itself what a child's failure means, and a model outlives its failed evaluation.

    A sweep's preparation only fills caches, so its runs can do without it.
    """
    is_own_work = ended.parent_id == dependant.id and ended.kind != Kind.CHECK_ACCESS
    return ended.status == Status.SUCCEEDED or is_own_work or ended.has_model or ended.kind == Kind.PREPARE


def describe_need(job: JobRow) -> str:
    if job.kind == Kind.CHECK_DATASET:
        return f"the check of dataset {job.spec['dataset']}"
    if job.kind == Kind.CHECK_ACCESS:
        return "the check that its models and files can be fetched"
    if job.kind == Kind.PREPARE:
        return "the sweep's shared reference pass"
    return f"{job.kind} {job.id}"


def _awaited(session: Session, job: JobRow) -> str:
    names = sorted({describe_need(each) for each in needs_of(session, job) if not each.status.has_ended})
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


def _tell_dependants(session: Session, ended: JobRow) -> None:
    for dependant_id in session.scalars(select(DependencyRow.job_id).where(DependencyRow.needs_id == ended.id)).all():
        dependant = get_job(session, dependant_id, lock=True)
        if dependant.status not in (Status.WAITING, Status.PAUSED):
            continue
        if not serves(ended, dependant):
            fail(session, dependant, _passed_on(ended))
        elif dependant.status == Status.WAITING:
            dependant.waiting_for = _awaited(session, dependant)
            if not dependant.waiting_for:
                move(session, dependant, Status.QUEUED, "What it waited for has ended.")


def _passed_on(ended: JobRow) -> dict[str, Any]:
    if ended.kind == Kind.CHECK_ACCESS and ended.error:
        return ended.error
    reason = f" {ended.error['message']}" if ended.error else ""
    return {
        "code": "invalid_dataset" if ended.kind == Kind.CHECK_DATASET else "dependency_failed",
        "message": f"It needs {describe_need(ended)}, which ended as {ended.status}.{reason}",
    }
