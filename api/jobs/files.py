"""The files that a job leaves beside its model, such as an analysis's pictures or an evaluation's exports."""

import mimetypes

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from api.jobs.reading import read_job
from api.parameters import StoreParameter
from d2po_core.errors import NotFoundError
from d2po_store.views.base import Page
from d2po_store.views.diagnostics import Analysis
from d2po_store.views.jobs import File

router = APIRouter(prefix="/jobs/{job_id}", tags=["jobs"])
_BYTES = "application/octet-stream"


@router.get("/files")
def list_files(job_id: str, store: StoreParameter) -> Page[File]:
    sizes = read_job(store, job_id).artifacts.get("files", {}).get("files", {})
    return Page(items=[File(name=name, size_bytes=size) for name, size in sizes.items()], next_cursor=None)


@router.get("/files/{name}", response_class=Response, responses={200: {"content": {"*/*": {}}}})
def get_file(job_id: str, name: str, store: StoreParameter) -> Response:
    job = read_job(store, job_id)
    if name not in (folder := job.artifacts.get("files", {"files": {}}))["files"]:
        raise NotFoundError(f"The job, which is {job.status}, has no such file. It has {list(folder['files'])}.")
    media_type = mimetypes.guess_type(name)[0] or _BYTES
    return StreamingResponse(store.objects.stream(f"{folder['prefix']}/{name}"), media_type=media_type)


@router.get("/analysis", response_model=Analysis)
def get_analysis(job_id: str, store: StoreParameter) -> Response:
    return get_file(job_id, "analysis.json", store)
