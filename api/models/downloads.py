"""A model's files: as one tar, singly and by range, or through links that need no key."""

import math
import re
import time
from datetime import UTC, datetime, timedelta
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.exceptions import HTTPException

from api.jobs.reading import read_job
from api.models.archive import FolderArchive
from api.parameters import CallerParameter, StoreParameter
from d2po_core.errors import ConflictError, NotFoundError
from d2po_store.models import with_papers
from d2po_store.objects import Folder
from d2po_store.tables import JobRow
from d2po_store.views.base import Page
from d2po_store.views.jobs import Kind
from d2po_store.views.models import Link, Links, ModelFile

router = APIRouter(prefix="/jobs/{job_id}/model", tags=["models"])
_TAR = "application/x-tar"
_BYTES = "application/octet-stream"
_ONE_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})")
_WEEK_SECONDS = 7 * 86_400


def _model(job_id: str, store: StoreParameter) -> tuple[JobRow, Folder]:
    if "@" in job_id:
        raise NotFoundError(
            "A checkpoint can be trained on and evaluated, but only a finished model can be downloaded."
        )
    job = read_job(store, job_id)
    if job.kind == Kind.SWEEP:
        raise ConflictError("A sweep's models belong to its runs, which its result lists.")
    if not job.has_model:
        raise ConflictError(f"This {job.kind} job, which is {job.status}, has no model.")
    return job, with_papers(store.objects, job.artifacts["model"])


Model = Annotated[tuple[JobRow, Folder], Depends(_model)]


@router.get("", response_class=StreamingResponse, responses={200: {"content": {_TAR: {}}}})
def download_model(model: Model, store: StoreParameter) -> StreamingResponse:
    """A tar of the weights, the tokenizer, the card and the run record. Unpacked, `from_pretrained` loads it."""
    job, folder = model
    archive = FolderArchive(store.objects, folder, job.created_at)
    headers = {"Content-Length": str(archive.size), "Content-Disposition": f'attachment; filename="{job.id}.tar"'}
    return StreamingResponse(iter(archive), media_type=_TAR, headers=headers)


@router.get("/files")
def list_model_files(model: Model) -> Page[ModelFile]:
    sizes, checksums = model[1]["files"], model[1].get("sha256", {})
    files = [ModelFile(name=name, size_bytes=size, sha256=checksums.get(name)) for name, size in sizes.items()]
    return Page(items=files, next_cursor=None)


@router.head("/files/{name:path}", include_in_schema=False)
@router.get(
    "/files/{name:path}",
    response_class=Response,
    responses={status: {"content": {_BYTES: {}}} for status in (200, 206)},
)
def get_model_file(
    name: str, model: Model, store: StoreParameter, request: Request, wanted: Annotated[str, Header(alias="range")] = ""
) -> Response:
    if (size := model[1]["files"].get(name)) is None:
        raise NotFoundError("The model has no such file.")
    span = _span(wanted, size)
    disposition = f"attachment; filename*=UTF-8''{quote(name.rpartition('/')[2], safe='')}"
    headers = {
        "Accept-Ranges": "bytes",
        "Content-Length": str(len(span or range(size))),
        "Content-Disposition": disposition,
    }
    if span:
        headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{size}"
    content = store.objects.stream(f"{model[1]['prefix']}/{name}", span) if request.method == "GET" else ()
    return StreamingResponse(content, 206 if span else 200, headers, _BYTES)


def _span(header: str, size: int) -> range | None:
    """None for the whole file. As RFC 9110 allows, a header that is not one range of bytes is ignored."""
    match = _ONE_RANGE.fullmatch(header)
    if not match or not any(match.groups()):
        return None
    first, last = match.groups()
    span = range(int(first), min(size, int(last or size) + 1)) if first else range(max(0, size - int(last)), size)
    if not span:
        raise HTTPException(416, f"The file has {size} bytes.", {"Content-Range": f"bytes */{size}"})
    return span


@router.get("/links")
def sign_links(
    model: Model,
    caller: CallerParameter,
    store: StoreParameter,
    seconds: Annotated[int, Query(ge=1, le=_WEEK_SECONDS)] = 3600,
) -> Links:
    """Whoever has a link can read that file until it expires."""
    (job, folder), lifetime = model, timedelta(seconds=seconds)
    expiry = math.ceil(time.time()) + seconds

    def signed(path: str) -> str:
        return f"{quote(path)}?token={caller.sign(path, expiry)}"

    files = [
        Link(
            name=name,
            url=signed(f"/jobs/{job.id}/model/files/{name}"),
            storage_url=store.objects.presigned(f"{folder['prefix']}/{name}", lifetime),
        )
        for name in folder["files"]
    ]
    return Links(expires_at=datetime.fromtimestamp(expiry, UTC), archive=signed(f"/jobs/{job.id}/model"), files=files)
