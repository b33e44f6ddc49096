"""Accepts a spec, after checking all that can be known without a worker."""

from pathlib import PurePath

from sqlalchemy import select
from sqlalchemy.orm import Session

from d2po_core.errors import ConflictError, InvalidDatasetError, InvalidSpecError, NotFoundError
from d2po_core.models import names
from d2po_core.specs import TrainSpec
from d2po_store import datasets, ledger
from d2po_store.settings import Settings
from d2po_store.store import Store
from d2po_store.tables import JobRow
from d2po_store.views import Kind


def submit(store: Store, spec: TrainSpec, idempotency_key: str | None) -> JobRow:
    stored = spec.model_dump(mode="json")
    with store.transition() as session:
        if idempotency_key and (job := session.scalar(select(JobRow).where(JobRow.idempotency_key == idempotency_key))):
            if job.spec != stored:
                raise ConflictError("That key was used for another spec.", field="Idempotency-Key")
            return job
        _check_operator_names(spec, store.settings)
        needs = [
            _dataset_check(session, field, name)
            for field in ("dataset", "validation_dataset")
            if (name := stored[field])
        ]
        needs += [
            _model_job(session, field, id_) for field, name in spec.model_names().items() if (id_ := names.job_id(name))
        ]
        return ledger.submit(session, stored, needs=needs, idempotency_key=idempotency_key)


def _check_operator_names(spec: TrainSpec, settings: Settings) -> None:
    for field, name in spec.model_names().items():
        if names.is_folder(name):
            names.check_under_roots(PurePath(name), settings.model_roots, field)
    for number, evaluation in enumerate(spec.evaluations):
        if (server := evaluation.judge.server) and server not in settings.judges:
            raise InvalidSpecError(
                f"No judge server {server!r} is registered. D2PO_JUDGES has: {', '.join(settings.judges) or 'none'}.",
                field=f"evaluations.{number}.judge.server",
            )


def _dataset_check(session: Session, field: str, dataset_id: str) -> JobRow:
    try:
        dataset = datasets.get_dataset(session, dataset_id)
    except NotFoundError as error:
        raise InvalidSpecError(f"{error} Upload it with POST /datasets and give its id.", field=field) from None
    if error_text := datasets.describe(dataset).error:
        raise InvalidDatasetError(f"Dataset {dataset_id} is invalid. {error_text}", field=field)
    return dataset.check


def _model_job(session: Session, field: str, job_id: str) -> JobRow:
    job = session.get(JobRow, job_id)
    if job is None or job.kind != Kind.TRAIN:
        raise InvalidSpecError(f"There is no training job {job_id}.", field=field)
    if job.status.has_ended and not job.has_model:
        raise InvalidSpecError(f"Job {job_id} ended as {job.status}, without a model.", field=field)
    return job
