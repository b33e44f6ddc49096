"""Accepts a spec, after checking all that can be known without a worker."""

from pathlib import PurePath

from pydantic import TypeAdapter
from sqlalchemy import select
from sqlalchemy.orm import Session

from api.datasets.service import check_of
from d2po_core.errors import ConflictError, InvalidSpecError, NotFoundError
from d2po_core.models import names
from d2po_core.specs import JobSpec, ModelJob, TrainSpec
from d2po_store import ledger
from d2po_store.settings import Settings
from d2po_store.store import Store
from d2po_store.tables import JobRow
from d2po_store.templates import get_template
from d2po_store.views import Kind

_SPECS: TypeAdapter[JobSpec] = TypeAdapter(JobSpec)


def read_job(store: Store, job_id: str) -> JobRow:
    with store.read() as session:
        return ledger.get_job(session, job_id)


def submit(store: Store, spec: JobSpec, idempotency_key: str | None) -> JobRow:
    with store.transition() as session:
        if idempotency_key and (job := session.scalar(select(JobRow).where(JobRow.idempotency_key == idempotency_key))):
            if _SPECS.validate_python(job.spec) != spec:  # a spec stored by an earlier version lacks later defaults
                raise ConflictError("That key was used for another spec.", field="Idempotency-Key")
            return job
        needs = _needs(session, spec, store.settings)
        return ledger.submit(session, spec.model_dump(mode="json"), needs=needs, idempotency_key=idempotency_key)


def submit_preview(store: Store, spec: TrainSpec, options: dict[str, int]) -> JobRow:
    stored = {"kind": Kind.PREVIEW.value, "spec": spec.model_dump(mode="json"), "options": options}
    with store.transition() as session:
        return ledger.submit(session, stored, needs=_needs(session, spec, store.settings))


def _needs(session: Session, spec: ModelJob, settings: Settings) -> list[JobRow]:
    """Check every name in the spec, and return the jobs whose outputs it takes."""
    for field, name in spec.model_names().items():
        if names.is_folder(name):
            names.check_under_roots(PurePath(name), settings.model_roots, field)
    for number, evaluation in enumerate(spec.evaluations if isinstance(spec, TrainSpec) else []):
        if (server := evaluation.judge.server) and server not in settings.judges:
            raise InvalidSpecError(
                f"No judge server {server!r} is registered. D2PO_JUDGES has: {', '.join(settings.judges) or 'none'}.",
                field=f"evaluations.{number}.judge.server",
            )
    if spec.chat_template:
        try:
            get_template(session, spec.chat_template)
        except NotFoundError as error:
            raise InvalidSpecError(str(error), field="chat_template") from None
    checks = [check_of(session, dataset_id, field) for field, dataset_id in spec.dataset_ids().items()]
    jobs = {field: names.job_id(name) for field, name in spec.model_names().items()}
    return checks + [_model_job(session, field, job_id) for field, job_id in jobs.items() if job_id]


def _model_job(session: Session, field: str, job_id: str) -> JobRow:
    job = session.get(JobRow, job_id)
    if job is None or job.kind != Kind.TRAIN:
        raise InvalidSpecError(f"There is no training job {job_id}.", field=field)
    if job.status.has_ended and not job.has_model:
        raise InvalidSpecError(f"Job {job_id} ended as {job.status}, without a model.", field=field)
    return job
