"""Datasets: uploaded, imported or mixed."""

import hashlib
from collections.abc import Sequence
from typing import IO, Any

from sqlalchemy.orm import Session

from d2po_core.errors import InvalidDatasetError, named_by
from d2po_core.specs import DatasetSource, Reading
from d2po_store import ledger, projects
from d2po_store.database import get_row, storable_name
from d2po_store.idempotency import Retry
from d2po_store.ids import new_id
from d2po_store.layout import upload_key
from d2po_store.store import Store
from d2po_store.tables import DatasetRow, JobRow
from d2po_store.trash import registering
from d2po_store.views.datasets import Dataset
from d2po_store.views.jobs import Kind, Status


def add_upload(store: Store, name: str, file: IO[bytes], reading: Reading, idempotency_key: str | None) -> DatasetRow:
    """Store the file as it came, and queue its check."""
    dataset_id, retry, digest = new_id("ds"), Retry(idempotency_key, "dataset"), hashlib.sha256()
    file.seek(0)
    while chunk := file.read(2**20):
        digest.update(chunk)
    size, how = file.tell(), {"reading": reading.model_dump()}
    request = how | {"sha256": digest.hexdigest()}
    with store.read() as session:  # to spare the object store, and then again in turn
        if earlier := _earlier_or_admitted(session, retry, request, size):
            return earlier
    file.seek(0)
    with registering(store, upload_key(dataset_id), file) as (session, keep):
        if earlier := _earlier_or_admitted(session, retry, request, size):
            return earlier
        dataset = _add(session, dataset_id, name, how, needs=[])
        dataset.size_bytes, dataset.sha256 = size, digest.hexdigest()
        retry.remember(dataset.check, request)
        keep()
    return dataset


def add_sourced(session: Session, source: DatasetSource, idempotency_key: str | None) -> DatasetRow:
    """Queue an import or a mix."""
    retry, request = Retry(idempotency_key, "dataset"), {"source": source.model_dump()}
    if earlier := _earlier_or_admitted(session, retry, request, 1):
        return earlier
    if source.bucket:
        projects.bucket_url(session, source.bucket.name, "bucket.name")
    needs = [check_of(session, part.dataset, f"mix.{i}.dataset") for i, part in enumerate(source.mix or [])]
    dataset = _add(session, new_id("ds"), source.label, request, needs)
    retry.remember(dataset.check, request)
    return dataset


def _earlier_or_admitted(session: Session, retry: Retry, request: dict[str, Any], size: int) -> DatasetRow | None:
    if check := retry.earlier(session, lambda earlier: earlier == request):
        return get_dataset(session, check.spec["dataset"])
    projects.admit(session, size)
    return None


def _add(session: Session, dataset_id: str, name: str, how: dict[str, Any], needs: Sequence[JobRow]) -> DatasetRow:
    check = ledger.submit(session, {"kind": Kind.CHECK_DATASET.value, "dataset": dataset_id, **how}, needs=needs)
    return add_made_by(session, check, dataset_id, name)


def add_made_by(session: Session, job: JobRow, dataset_id: str, name: str) -> DatasetRow:
    dataset = DatasetRow(id=dataset_id, project=job.project, name=storable_name(name), check=job)
    session.add(dataset)
    return dataset


def get_dataset(session: Session, dataset_id: str) -> DatasetRow:
    return get_row(session, DatasetRow, dataset_id, "dataset")


def check_of(session: Session, dataset_id: str, field: str) -> JobRow:
    """The job to wait for before the dataset can be used."""
    with named_by(field, "Upload it with POST /datasets and give its id."):
        dataset = get_dataset(session, dataset_id)
    if error_text := describe(dataset).error:
        raise InvalidDatasetError(f"Dataset {dataset_id} is invalid. {error_text}", field=field)
    return dataset.check


def describe(dataset: DatasetRow) -> Dataset:
    check = dataset.check
    invalid = check.status.has_ended and check.status != Status.SUCCEEDED
    uploaded: dict[str, Any] = {"size_bytes": dataset.size_bytes, "sha256": dataset.sha256}
    return Dataset(
        id=dataset.id,
        name=dataset.name,
        status="invalid" if invalid else "ready" if check.status.has_ended else "validating",
        created_at=dataset.created_at,
        reading=check.spec.get("reading"),
        error=check.why_unfinished if invalid else None,
        **uploaded | (check.result or (check.error or {}).get("details") or {}),
    )
