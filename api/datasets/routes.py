"""Adding and reading datasets."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from sqlalchemy import select
from starlette.datastructures import FormData, UploadFile

from api.paging import PagingParameter
from api.parameters import IdempotencyKey, StoreParameter
from d2po_core.data.readers import check_opening
from d2po_core.data.records import Record
from d2po_core.errors import ConflictError, InvalidSpecError
from d2po_core.specs import DatasetSource, Reading
from d2po_store import datasets, deletion
from d2po_store.store import Store
from d2po_store.tables import DatasetRow
from d2po_store.views.base import Page
from d2po_store.views.datasets import Dataset

router = APIRouter(tags=["datasets"])
_FORM = "multipart/form-data"
_FORM_FIELDS = {
    "file": {"type": "string", "format": "binary", "description": "JSON Lines, JSON, Parquet or CSV, or any gzipped."},
    "fields": {"type": "string", "description": "A field mapping, as JSON."},
    "prompts_only": {"type": "boolean"},
    "skip_malformed": {"type": "boolean"},
}
# FastAPI describes one kind of body for a route, and this one takes two. `api.app` adds the schema referred to.
_BODIES = {
    _FORM: {"schema": {"type": "object", "required": ["file"], "properties": _FORM_FIELDS}},
    "application/json": {"schema": {"$ref": "#/components/schemas/DatasetSource"}},
}


@router.post("/datasets", status_code=201, openapi_extra={"requestBody": {"required": True, "content": _BODIES}})
async def add_dataset(request: Request, store: StoreParameter, idempotency_key: IdempotencyKey = None) -> Dataset:
    """A worker then checks every row. A job or a mix may name the dataset before that is done."""
    if request.headers.get("content-type", "").startswith(_FORM):
        async with request.form(max_files=1, max_fields=16) as form:
            return datasets.describe(await run_in_threadpool(_upload, store, form, idempotency_key))
    with _as_request_fault():
        source = DatasetSource.model_validate_json(await request.body())
    return datasets.describe(await run_in_threadpool(_add_sourced, store, source, idempotency_key))


def _add_sourced(store: Store, source: DatasetSource, idempotency_key: str | None) -> DatasetRow:
    with store.transition() as session:
        return datasets.add_sourced(session, source, idempotency_key)


def _upload(store: Store, form: FormData, idempotency_key: str | None) -> DatasetRow:
    options: dict[str, Any] = dict(form)
    if not isinstance(file := options.pop("file", None), UploadFile):
        raise InvalidSpecError("Send the dataset as a file, in the form field 'file'.", field="file")
    try:
        options["fields"] = json.loads(options.get("fields") or "{}")
    except (ValueError, TypeError, RecursionError):
        raise InvalidSpecError('Should be JSON, such as {"prompt": "my_column"}.', field="fields") from None
    with _as_request_fault():
        reading = Reading.model_validate(options)
    check_opening(file.file)
    return datasets.add_upload(store, file.filename or "", file.file, reading, idempotency_key)


@contextmanager
def _as_request_fault() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise RequestValidationError([{**each, "loc": ("body", *each["loc"])} for each in error.errors()]) from None


@router.get("/datasets")
def list_datasets(
    store: StoreParameter,
    paging: PagingParameter,
    sha256: Annotated[
        str | None, Query(pattern=r"^[0-9a-f]{64}$", description="Only the uploads of this file.")
    ] = None,
) -> Page[Dataset]:
    query = select(DatasetRow).filter_by(sha256=sha256) if sha256 else select(DatasetRow)
    with store.read() as session:
        return paging.rows(session, query, DatasetRow.id, datasets.describe, newest_first=True)


@router.get("/datasets/{dataset_id}")
def get_dataset(dataset_id: str, store: StoreParameter) -> Dataset:
    with store.read() as session:
        return datasets.describe(datasets.get_dataset(session, dataset_id))


@router.delete("/datasets/{dataset_id}", status_code=204)
def delete_dataset(dataset_id: str, store: StoreParameter) -> None:
    """409 while an unfinished job needs it."""
    with store.transition() as session:
        deletion.delete_dataset(session, dataset_id)


@router.get("/datasets/{dataset_id}/rows")
def list_rows(dataset_id: str, store: StoreParameter, paging: PagingParameter) -> Page[Record]:
    """The rows as they were understood, with the best response first."""
    with store.read() as session:
        dataset = datasets.get_dataset(session, dataset_id)
    if "records" not in dataset.check.artifacts:
        raise ConflictError(f"The dataset is {datasets.describe(dataset).status}, and only a ready one has rows.")
    return paging.lines(store, dataset.check.artifacts["records"], Record)
