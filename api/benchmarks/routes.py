"""The benchmarks' official files, and answers written elsewhere."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fastapi import APIRouter, UploadFile
from sqlalchemy import select

from api.paging import PagingParameter
from api.parameters import Operator, StoreParameter
from d2po_core.errors import NotFoundError
from d2po_core.scoring.assets import ASSETS, LICENCES, Asset
from d2po_store import benchmarks, deletion
from d2po_store.store import Store
from d2po_store.tables import AnswerSetRow
from d2po_store.views.base import Page
from d2po_store.views.evaluations import AnswerSet, BenchmarkFile

router = APIRouter(tags=["benchmarks"])


@router.get("/assets")
def list_assets(store: StoreParameter) -> Page[BenchmarkFile]:
    """A file that is not stored is fetched from its publisher when a job first needs it."""
    return Page(items=[_describe(store, asset) for asset in ASSETS], next_cursor=None)


@router.put("/assets/{benchmark}/{name}")
def put_asset(benchmark: str, name: str, file: UploadFile, _: Operator, store: StoreParameter) -> BenchmarkFile:
    """For a closed network, and for all projects. `name` is the publisher's name for the file."""
    if not (asset := next((each for each in ASSETS if (each.benchmark, each.name) == (benchmark, name)), None)):
        raise NotFoundError("No benchmark has such a file. GET /assets lists them.")
    with _on_disk(file) as path:
        benchmarks.put_asset(store, asset, path)
    return _describe(store, asset)


@router.post("/answers", status_code=201)
def upload_answers(file: UploadFile, store: StoreParameter) -> AnswerSet:
    """One model's answers in a benchmark's own format, or rows of `prompt` and `output`."""
    with _on_disk(file) as path:
        return AnswerSet.model_validate(benchmarks.add_answers(store, file.filename or "answers", path))


@router.get("/answers")
def list_answers(store: StoreParameter, paging: PagingParameter) -> Page[AnswerSet]:
    with store.read() as session:
        return paging.rows(session, select(AnswerSetRow), AnswerSetRow.id, AnswerSet.model_validate, newest_first=True)


@router.delete("/answers/{answers_id}", status_code=204)
def delete_answers(answers_id: str, store: StoreParameter) -> None:
    with store.transition() as session:
        deletion.delete_answers(session, answers_id)


def _describe(store: Store, asset: Asset) -> BenchmarkFile:
    size = store.objects.size(benchmarks.asset_key(asset))
    return BenchmarkFile(benchmark=asset.benchmark, name=asset.name, size_bytes=size, licence=LICENCES[asset.benchmark])


@contextmanager
def _on_disk(upload: UploadFile) -> Iterator[Path]:
    with tempfile.NamedTemporaryFile() as file:
        shutil.copyfileobj(upload.file, file)
        file.flush()
        yield Path(file.name)
