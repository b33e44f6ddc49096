"""A dry run of a training spec. It is a short job on a worker, since a tokenizer needs torch."""

import json
import time
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from api.jobs import service
from api.jobs.reading import read_job
from api.parameters import StoreParameter
from api.problems import problem
from d2po_core.diagnostics.shading import weighted
from d2po_core.errors import ConflictError
from d2po_core.specs import TrainSpec
from d2po_core.specs.objectives import Decay
from d2po_store.store import Store
from d2po_store.views.base import Page
from d2po_store.views.diagnostics import PendingPreview, Preview, Sample
from d2po_store.views.jobs import Kind, Status

router = APIRouter(tags=["jobs"])
Wait = Annotated[float, Query(ge=0, le=120, description="Seconds to wait for it, before answering 202.")]
_ANSWERS: dict[str, Any] = {
    "response_model": Preview,
    "responses": {202: {"model": PendingPreview, "description": "Not done yet. Ask GET /jobs/{id}/preview."}},
}
_POLL_SECONDS = 0.05


@router.post("/jobs/preview", **_ANSWERS)
async def preview_job(
    spec: TrainSpec,
    store: StoreParameter,
    samples: Annotated[int, Query(ge=0, le=50, description="Rows to show token by token.")] = 3,
    max_rows: Annotated[int, Query(ge=10, le=10**9, description="More rows than this are sampled evenly.")] = 2000,
    wait: Wait = 30,
) -> Response:
    """Tokens and their weights, skipped rows, steps, memory and warnings. Loads no weights and trains nothing."""
    job = await run_in_threadpool(service.submit_preview, store, spec, {"samples": samples, "max_rows": max_rows})
    return await get_preview(job.id, store, wait)


@router.get("/jobs/{job_id}/preview", **_ANSWERS)
async def get_preview(job_id: str, store: StoreParameter, wait: Wait = 0) -> Response:
    """Where the spec would fail, the answer is that failure."""
    deadline = time.monotonic() + wait
    while True:
        answer = await run_in_threadpool(_answer, store, job_id)
        if answer.status_code != 202 or time.monotonic() >= deadline:
            return answer
        await anyio.sleep(_POLL_SECONDS)


@router.get("/jobs/{job_id}/preview/samples")
def reweigh_samples(
    job_id: str, decay: Annotated[Decay, Query()], store: StoreParameter, request: Request
) -> Page[Sample]:
    """A finished preview's samples, as these decay settings would weigh them. It needs no worker."""
    job = read_job(store, job_id)
    if "preview" not in job.artifacts:
        raise ConflictError("That job is not a preview that has succeeded.")
    preview = json.loads(store.objects.get(job.artifacts["preview"]) or b"")
    objective = TrainSpec.model_validate(preview["resolved_spec"]).objective
    if not isinstance(objective, Decay):
        raise ConflictError(f"The objective {objective.name} has no decay.")
    objective = objective.model_copy(update=decay.model_dump(include=set(request.query_params)))
    return Page(items=[Sample(**weighted(sample, objective)) for sample in preview["samples"]], next_cursor=None)


def _answer(store: Store, job_id: str) -> Response:
    job = read_job(store, job_id)
    if job.kind != Kind.PREVIEW or job.status == Status.CANCELLED:
        raise ConflictError("That job is not a preview, or was cancelled.")
    if job.error:
        status = 500 if job.error["code"] == "crashed" else 422
        return problem(status, job.error["code"], job.error["message"], job.error.get("field"))
    if job.status == Status.SUCCEEDED:
        return Response(store.objects.get(job.artifacts["preview"]), media_type="application/json")
    pending = PendingPreview.model_validate(job).model_dump_json()
    return Response(pending, 202, {"Location": f"/jobs/{job.id}/preview"}, "application/json")
