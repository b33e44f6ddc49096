"""Uploading and reading datasets."""

from fastapi import APIRouter, UploadFile
from sqlalchemy import select

from api.paging import PagingParameter, StoreParameter
from d2po_core.data.readers import check_opening
from d2po_core.data.records import Record
from d2po_core.errors import ConflictError
from d2po_store import datasets
from d2po_store.tables import DatasetRow
from d2po_store.views import Dataset, Page

router = APIRouter(tags=["datasets"])


@router.post("/datasets", status_code=201)
def upload_dataset(file: UploadFile, store: StoreParameter) -> Dataset:
    """JSON or JSON Lines. A worker then checks every row; a job may name the dataset before that is done."""
    check_opening(file.file)
    return datasets.describe(datasets.add_dataset(store, file.filename or "", file.file))


@router.get("/datasets")
def list_datasets(store: StoreParameter, paging: PagingParameter) -> Page[Dataset]:
    with store.read() as session:
        return paging.rows(session, select(DatasetRow), DatasetRow.id, datasets.describe, newest_first=True)


@router.get("/datasets/{dataset_id}")
def get_dataset(dataset_id: str, store: StoreParameter) -> Dataset:
    with store.read() as session:
        return datasets.describe(datasets.get_dataset(session, dataset_id))


@router.get("/datasets/{dataset_id}/rows")
def list_rows(dataset_id: str, store: StoreParameter, paging: PagingParameter) -> Page[Record]:
    """The rows as they were understood, with the best response first."""
    with store.read() as session:
        dataset = datasets.get_dataset(session, dataset_id)
    if "records" not in dataset.check.artifacts:
        raise ConflictError(f"The dataset is {datasets.describe(dataset).status}, and only a ready one has rows.")
    return paging.lines(store, dataset.check.artifacts["records"], Record)
