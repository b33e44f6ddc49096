"""Submitting, finding and controlling jobs."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Body, Query, Response
from pydantic import AwareDatetime, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from api.jobs import service
from api.jobs.reading import read_job
from api.paging import PagingParameter
from api.parameters import IdempotencyKey, StoreParameter
from d2po_core.specs import JobSpec
from d2po_core.specs.base import Identifier, ShortText
from d2po_core.specs.kinds import JOB_KINDS, Pipeline
from d2po_store import controls, deletion
from d2po_store.idempotency import Retry
from d2po_store.ids import first_id_at
from d2po_store.mentions import as_setting, jobs_naming
from d2po_store.notices import describe_job
from d2po_store.store import Store
from d2po_store.tables import JobRow, LabelRow
from d2po_store.views.base import Page
from d2po_store.views.jobs import Job, JobChange, Kind, PipelineJobs, Status

router = APIRouter(tags=["jobs"])
_ID_LAG_SECONDS = 600
"""Ids sort by time and are indexed, so they narrow a search by time. The clock is read anew for `created_at`."""
_LabelFilter = Annotated[str, Field(pattern=r"^[^\x00=]+(=[^\x00]*)?$")]


@router.post("/jobs", status_code=201)
def submit_job(
    spec: Annotated[JobSpec, Body()], store: StoreParameter, response: Response, idempotency_key: IdempotencyKey = None
) -> Job:
    with store.transition() as session:
        job = service.submit(session, spec, Retry(idempotency_key))
    response.headers["Location"] = f"/jobs/{job.id}"
    return describe_job(job, store.settings)


@router.post("/pipelines", status_code=201)
def submit_pipeline(pipeline: Pipeline, store: StoreParameter, idempotency_key: IdempotencyKey = None) -> PipelineJobs:
    """Several jobs at once. Each waits for the steps that it names, and fails with their reason if they do."""
    with store.transition() as session:
        jobs = service.submit_pipeline(session, pipeline, idempotency_key)
    return PipelineJobs(jobs={step: describe_job(job, store.settings) for step, job in jobs.items()})


@router.get("/jobs")
def list_jobs(
    store: StoreParameter,
    paging: PagingParameter,
    status: Annotated[tuple[Status, ...], Query(description="Any of these.")] = (),
    kind: Annotated[Kind | None, Query(description="Unset: all that users submit.")] = None,
    parent: Annotated[Identifier | None, Query(description="List this job's children instead.")] = None,
    nested: Annotated[bool, Query(description="List every job's children too.")] = False,
    label: Annotated[
        tuple[_LabelFilter, ...],
        Query(max_length=16, description="`NAME=VALUE`, or `NAME` for any value. All must hold."),
    ] = (),
    model: Annotated[ShortText | None, Query(description="As the spec names it.")] = None,
    dataset: Identifier | None = None,
    created_after: AwareDatetime | None = None,
    created_before: AwareDatetime | None = None,
) -> Page[Job]:
    """The newest first."""
    query = select(JobRow).where(JobRow.kind.in_([kind] if kind else JOB_KINDS))
    if parent or not nested:
        query = query.where(JobRow.parent_id == parent)
    if status:
        query = query.where(JobRow.status.in_(status))
    for name, equals, value in (each.partition("=") for each in label):
        labelled = select(LabelRow.job_id).filter_by(name=name, **{"value": value} if equals else {})
        query = query.where(JobRow.id.in_(labelled))
    for field, wanted in (("model", model), ("dataset", dataset)):
        if wanted:
            query = query.where(JobRow.id.in_(jobs_naming(as_setting(field, wanted))))
    if created_after:
        after = _clamped(created_after)
        query = query.where(
            JobRow.created_at > after, JobRow.id > first_id_at("job", after.timestamp() - _ID_LAG_SECONDS)
        )
    if created_before:
        before = _clamped(created_before)
        query = query.where(
            JobRow.created_at < before, JobRow.id < first_id_at("job", before.timestamp() + _ID_LAG_SECONDS)
        )
    with store.read() as session:
        return paging.rows(session, query, JobRow.id, partial(describe_job, settings=store.settings), newest_first=True)


def _clamped(time: datetime) -> datetime:
    """To the times that an id can hold."""
    return min(max(time, datetime(2000, 1, 1, tzinfo=UTC)), datetime(4000, 1, 1, tzinfo=UTC))


@router.get("/jobs/{job_id}", responses={304: {"description": "It still matches `If-None-Match`."}})
def get_job(job_id: str, store: StoreParameter) -> Job:
    return describe_job(read_job(store, job_id), store.settings)


@router.patch("/jobs/{job_id}")
def amend_job(job_id: str, change: JobChange, store: StoreParameter) -> Job:
    return _control(store, partial(controls.amend, change=change), job_id)


@router.post("/jobs/{job_id}/cancel")
def cancel_job(job_id: str, store: StoreParameter) -> Job:
    """Also cancels its children. 409 if it has succeeded or failed."""
    return _control(store, controls.cancel, job_id)


@router.post("/jobs/{job_id}/pause")
def pause_job(job_id: str, store: StoreParameter) -> Job:
    """A running job stores a checkpoint first, and until then has `halting_for`. A paused job holds no device."""
    return _control(store, controls.pause, job_id)


@router.post("/jobs/{job_id}/resume")
def resume_job(job_id: str, store: StoreParameter) -> Job:
    """Go on with a paused or failed job, from its last checkpoint and with the verdicts that it has paid for."""
    return _control(store, controls.resume, job_id)


@router.delete("/jobs/{job_id}", status_code=204)
def delete_job(job_id: str, store: StoreParameter) -> None:
    """With its model, checkpoints and children. 409 until it has ended, and while something needs it."""
    with store.transition() as session:
        deletion.delete_job(session, job_id)


def _control(store: Store, action: Callable[[Session, str], JobRow], job_id: str) -> Job:
    with store.transition() as session:
        job = action(session, job_id)
    return describe_job(job, store.settings)
