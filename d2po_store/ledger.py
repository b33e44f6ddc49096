"""A job's life. Every change of status is made here, inside `Store.transition`, together with its event."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from d2po_core.errors import ConflictError, NotFoundError, OutOfMemoryError
from d2po_core.specs import Resources
from d2po_core.specs.jobs import JOB_KINDS
from d2po_store.database import storable
from d2po_store.tables import DependencyRow, EventRow, JobRow, new_id, utc_now
from d2po_store.views import Kind, Queue, Status

_NEXT = {
    Status.WAITING: {Status.QUEUED, Status.FAILED, Status.CANCELLED},
    Status.QUEUED: {Status.RUNNING, Status.CANCELLED},
    Status.RUNNING: {Status.QUEUED, Status.WAITING, Status.SUCCEEDED, Status.FAILED, Status.CANCELLED},
    Status.FAILED: {Status.WAITING},
}


class Outcome(BaseModel):
    """How an attempt ended."""

    ending: Literal["failed", "needs_smaller_plan", "interrupted", "finished", "crashed", "killed_for_memory"]
    message: str = ""
    error: dict[str, Any] | None = None
    result: dict[str, Any] | None = None
    artifacts: dict[str, Any] = {}
    children: list[dict[str, Any]] = []
    """Specs of jobs to wait for. The job runs again, on the light queue, once they have ended."""


def get_job(session: Session, job_id: str, *, lock: bool = False) -> JobRow:
    job = session.get(JobRow, storable(job_id), with_for_update={"key_share": True} if lock else None)
    if job is None:
        raise NotFoundError(f"There is no job {job_id!r:.80}.")
    return job


def children_of(session: Session, job_id: str) -> Sequence[JobRow]:
    return session.scalars(select(JobRow).where(JobRow.parent_id == job_id).order_by(JobRow.id)).all()


def add_event(session: Session, job_id: str, kind: str, message: str, **data: Any) -> None:
    session.add(EventRow(job_id=job_id, kind=kind, message=storable(message), data=data))


def submit(
    session: Session,
    spec: dict[str, Any],
    *,
    needs: Sequence[JobRow] = (),
    parent: JobRow | None = None,
    idempotency_key: str | None = None,
) -> JobRow:
    """The job waits for those of `needs` that have not ended."""
    job_id, kind = new_id("job"), Kind(spec["kind"])
    job = JobRow(
        id=job_id,
        kind=kind,
        status=Status.WAITING,
        queue=Queue.LIGHT if kind in (Kind.CHECK_DATASET, Kind.PREVIEW) else Queue.MAIN,
        turn=parent.turn if parent else job_id,
        resources=Resources(**spec.get("resources", {})).model_dump_json(),
        parent_id=parent and parent.id,
        model_versions=parent.model_versions if parent else {},
        spec=spec,
        idempotency_key=idempotency_key,
    )
    session.add(job)
    session.flush()
    if unfinished := [needed for needed in needs if not needed.status.has_ended]:
        _wait_for(session, job, unfinished)
    else:
        move(session, job, Status.QUEUED, "Submitted.")
    return job


def cancel(session: Session, job_id: str) -> JobRow:
    """Takes effect at once: the attempt's later writes are refused, and its worker ends its processes."""
    job = get_job(session, job_id, lock=True)
    if not job.status.has_ended:
        move(session, job, Status.CANCELLED, "Cancelled.")
        for child in children_of(session, job.id):
            if not child.status.has_ended:
                cancel(session, child.id)
    elif job.status != Status.CANCELLED:
        raise ConflictError(f"The job has already {job.status}.")
    return job


def resume(session: Session, job_id: str) -> JobRow:
    """Try a failed job again, from its last checkpoint and with the verdicts that it has. So too its children."""
    job = get_job(session, job_id, lock=True)
    if not job.status.has_ended:
        return job
    parent = job.parent_id and get_job(session, job.parent_id, lock=True)
    if job.status != Status.FAILED or job.kind not in JOB_KINDS or (parent and parent.status == Status.CANCELLED):
        raise ConflictError(f"Only a failed job can be resumed, and this {job.kind} job is {job.status}.")
    if parent and parent.status == Status.FAILED:
        resume(session, parent.id)
        return job
    needed = (
        select(JobRow).join(DependencyRow, DependencyRow.needs_id == JobRow.id).where(DependencyRow.job_id == job.id)
    )
    needs = session.scalars(needed).all()
    if lost := [each for each in needs if each.status.has_ended and not _serves(each, job)]:
        raise ConflictError(f"It needs {_describe(lost[0])}, which ended as {lost[0].status}.")
    job.error, job.finished_at, job.crashes = None, None, 0
    move(session, job, Status.WAITING, "Resumed.")
    for child in children_of(session, job.id):
        if child.status == Status.FAILED:
            resume(session, child.id)
    if unfinished := [each for each in needs if not each.status.has_ended]:
        job.waiting_for = _reason(unfinished)
    else:
        move(session, job, Status.QUEUED, "Queued again.")
    return job


def conclude(session: Session, job: JobRow, outcome: Outcome, max_crashes: int) -> None:
    """Record how the running attempt ended."""
    job.result = outcome.result or job.result
    job.artifacts = job.artifacts | outcome.artifacts
    match outcome.ending:
        case "finished" if outcome.children:
            job.queue, job.crashes = Queue.LIGHT, 0
            _wait_for(session, job, [submit(session, spec, parent=job) for spec in outcome.children])
        case "finished":
            move(session, job, Status.SUCCEEDED, "Succeeded.")
        case "failed":
            assert outcome.error is not None
            _fail(session, job, outcome.error)
        case "interrupted":
            move(session, job, Status.QUEUED, "Its worker stopped. It will go on from its last checkpoint.")
        case "needs_smaller_plan":
            job.memory_failures += 1
            move(session, job, Status.QUEUED, "Memory ran out. It will go on with a smaller plan.")
        case "crashed" | "killed_for_memory":
            _count_crash(session, job, outcome, max_crashes)


def move(session: Session, job: JobRow, status: Status, message: str) -> None:
    assert status in _NEXT[job.status], f"a {job.status} job cannot become {status}"
    job.status, job.phase, job.progress, job.waiting_for = status, None, None, None
    add_event(session, job.id, "status", message, status=status.value)
    if status == Status.QUEUED:
        session.info["wake"].add(job.queue)
    elif status == Status.RUNNING:
        job.attempt += 1
        job.started_at = job.started_at or utc_now()
    elif status.has_ended:
        job.finished_at = utc_now()
        _tell_dependants(session, job)


def _fail(session: Session, job: JobRow, error: dict[str, Any]) -> None:
    job.error = error
    move(session, job, Status.FAILED, error["message"])


def _count_crash(session: Session, job: JobRow, outcome: Outcome, max_crashes: int) -> None:
    job.crashes += 1
    job.memory_failures += outcome.ending == "killed_for_memory"
    if job.crashes < max_crashes:
        move(session, job, Status.QUEUED, f"{outcome.message} It will go on from its last checkpoint.")
    elif outcome.ending == "killed_for_memory":
        advice = "Lower training.max_length, set training.lora, choose a smaller model, or give the worker more memory."
        _fail(session, job, OutOfMemoryError(f"{outcome.message} {advice}").describe())
    else:
        message = f"{job.crashes} attempts in a row ended early; the job's logs have more. The last: {outcome.message}"
        _fail(session, job, {"code": "crashed", "message": message})


def _wait_for(session: Session, job: JobRow, needs: Sequence[JobRow]) -> None:
    session.add_all(DependencyRow(job_id=job.id, needs_id=needs_id) for needs_id in {needed.id for needed in needs})
    reason = _reason(needs)
    if job.status == Status.WAITING:
        add_event(session, job.id, "status", f"Waiting for {reason}.", status=Status.WAITING.value)
    else:
        move(session, job, Status.WAITING, f"Waiting for {reason}.")
    job.waiting_for = reason


def _reason(needs: Sequence[JobRow]) -> str:
    return ", ".join(sorted({_describe(needed) for needed in needs}))


def _serves(ended: JobRow, dependant: JobRow) -> bool:
    """A parent decides for itself what a child's failure means, and a model outlives its failed evaluation."""
    return ended.status == Status.SUCCEEDED or ended.parent_id == dependant.id or ended.has_model


def _describe(job: JobRow) -> str:
    if job.kind == Kind.CHECK_DATASET:
        return f"the check of dataset {job.spec['dataset']}"
    return f"{'evaluation' if job.kind == Kind.EVALUATE else 'job'} {job.id}"


def _tell_dependants(session: Session, ended: JobRow) -> None:
    for dependant_id in session.scalars(select(DependencyRow.job_id).where(DependencyRow.needs_id == ended.id)).all():
        dependant = get_job(session, dependant_id, lock=True)
        if dependant.status != Status.WAITING:
            continue
        if not _serves(ended, dependant):
            reason = f" {ended.error['message']}" if ended.error else ""
            code = "invalid_dataset" if ended.kind == Kind.CHECK_DATASET else "dependency_failed"
            _fail(
                session,
                dependant,
                {"code": code, "message": f"It needs {_describe(ended)}, which ended as {ended.status}.{reason}"},
            )
            continue
        needed = select(JobRow.status).join(DependencyRow, DependencyRow.needs_id == JobRow.id)
        if all(status.has_ended for status in session.scalars(needed.where(DependencyRow.job_id == dependant.id))):
            move(session, dependant, Status.QUEUED, "What it waited for has ended.")
