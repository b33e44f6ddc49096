"""Datasets: uploaded, imported or mixed."""

import hashlib
from collections.abc import Sequence
from typing import IO, Any

from sqlalchemy.orm import Session

from d2po_core.errors import NotFoundError
from d2po_core.specs import DatasetSource, Reading
from d2po_store import ledger
from d2po_store.database import storable
from d2po_store.store import Store
from d2po_store.tables import DatasetRow, JobRow, new_id
from d2po_store.views import Dataset, Kind, Status

_LONGEST_NAME = 255


def upload_key(dataset_id: str) -> str:
    return f"datasets/{dataset_id}/upload"


def add_upload(store: Store, name: str, file: IO[bytes], reading: Reading) -> DatasetRow:
    """Store the file as it came, and queue its check."""
    dataset_id = new_id("ds")
    digest = hashlib.sha256()
    file.seek(0)
    while chunk := file.read(2**20):
        digest.update(chunk)
    size = file.tell()
    file.seek(0)
    store.objects.put(upload_key(dataset_id), file)
    with store.transition() as session:
        dataset = _add(session, dataset_id, name, {"reading": reading.model_dump()}, needs=[])
        dataset.size_bytes, dataset.sha256 = size, digest.hexdigest()
    return dataset


def add_sourced(session: Session, source: DatasetSource, needs: Sequence[JobRow]) -> DatasetRow:
    """Queue an import or a mix."""
    return _add(session, new_id("ds"), source.label, {"source": source.model_dump()}, needs)


def _add(session: Session, dataset_id: str, name: str, how: dict[str, Any], needs: Sequence[JobRow]) -> DatasetRow:
    check = ledger.submit(session, {"kind": Kind.CHECK_DATASET.value, "dataset": dataset_id, **how}, needs=needs)
    dataset = DatasetRow(id=dataset_id, name=storable(name[:_LONGEST_NAME]), check=check)
    session.add(dataset)
    return dataset


def get_dataset(session: Session, dataset_id: str) -> DatasetRow:
    dataset = session.get(DatasetRow, storable(dataset_id))
    if dataset is None:
        raise NotFoundError(f"There is no dataset {dataset_id!r:.80}.")
    return dataset


def describe(dataset: DatasetRow) -> Dataset:
    check = dataset.check
    invalid = check.status.has_ended and check.status != Status.SUCCEEDED
    error = check.error or {"message": "Its check was cancelled."}
    uploaded: dict[str, Any] = {"size_bytes": dataset.size_bytes, "sha256": dataset.sha256}
    return Dataset(
        id=dataset.id,
        name=dataset.name,
        status="invalid" if invalid else "ready" if check.status.has_ended else "validating",
        created_at=dataset.created_at,
        error=error["message"] if invalid else None,
        **uploaded | (check.result or error.get("details") or {}),
    )
