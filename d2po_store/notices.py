"""What other systems are to learn of a change of status. It is written in the change's own transaction."""

from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from d2po_core.specs.kinds import JOB_KINDS
from d2po_store.database import database_time, insert_into, settings_of
from d2po_store.ids import new_id
from d2po_store.settings import Settings
from d2po_store.tables import DeliveryRow, JobRow, TrackedRunRow, WebhookRow
from d2po_store.views.jobs import Job, Kind, Status

_ENDINGS = {
    Kind.CHECK_DATASET: ("dataset.ready", "dataset.invalid"),
    Kind.IMPORT_MODEL: ("model.ready", "model.failed"),
}
_SENT = {"id", "kind", "status", "parent_id", "labels", "attempt", "error", "model_uri", "gate_passed"}


def model_uri(job: JobRow, settings: Settings) -> str | None:
    if not job.has_model:
        return None
    exported: str | None = (job.result or {}).get("exported_to")
    return exported or f"{settings.storage_url.rstrip('/')}/{job.artifacts['model']['prefix']}"


def describe_job(job: JobRow, settings: Settings) -> Job:
    view = Job.model_validate(job)
    view.model_uri = model_uri(job, settings)
    return view


def announce(session: Session, job: JobRow) -> None:
    now = database_time(session)
    if job.kind in JOB_KINDS and job.attempt:
        tracked = insert_into(session, TrackedRunRow).values(job_id=job.id, due_at=now)
        # A time that is set already may be the hold of an export that is under way.
        later = {"due_at": func.coalesce(TrackedRunRow.due_at, tracked.excluded.due_at)}
        session.execute(tracked.on_conflict_do_update(index_elements=["job_id"], set_=later))
    if not (kind := _event_type(job)):
        return
    for target in session.scalars(select(WebhookRow).filter_by(project=job.project, is_active=True)).all():
        if kind in target.events or not target.events:
            payload = {"type": kind, "timestamp": now.isoformat(), "data": _data(job, settings_of(session))}
            session.add(
                DeliveryRow(id=new_id("msg"), project=job.project, webhook_id=target.id, payload=payload, due_at=now)
            )


def _event_type(job: JobRow) -> str | None:
    if job.kind in JOB_KINDS:
        return f"job.{job.status}"
    endings = _ENDINGS.get(job.kind)
    return endings[job.status != Status.SUCCEEDED] if endings and job.status.has_ended else None


def _data(job: JobRow, settings: Settings) -> dict[str, Any]:
    if job.kind == Kind.CHECK_DATASET:
        return {"id": job.spec["dataset"], "project": job.project, "error": job.error}
    return describe_job(job, settings).model_dump(mode="json", include=_SENT) | {"project": job.project}
