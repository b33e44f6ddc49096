"""Submitting, finding and cancelling jobs."""

from typing import Annotated

from fastapi import APIRouter, Body, Header, Query
from sqlalchemy import select

from api.jobs import service
from api.paging import PagingParameter, StoreParameter
from d2po_core.specs import Identifier, JobSpec
from d2po_core.specs.jobs import JOB_KINDS
from d2po_store import ledger
from d2po_store.tables import JobRow
from d2po_store.views import Job, Kind, Page, Status

router = APIRouter(tags=["jobs"])


@router.post("/jobs", status_code=201)
def submit_job(
    spec: Annotated[JobSpec, Body()],
    store: StoreParameter,
    idempotency_key: Annotated[str | None, Header(pattern=r"^[ -~]{1,255}$")] = None,
) -> Job:
    """A repeated request with the same `Idempotency-Key` gives the same job."""
    return Job.model_validate(service.submit(store, spec, idempotency_key))


@router.get("/jobs")
def list_jobs(
    store: StoreParameter,
    paging: PagingParameter,
    status: Status | None = None,
    kind: Annotated[Kind | None, Query(description="Unset: all but previews and dataset checks.")] = None,
    parent: Annotated[Identifier | None, Query(description="List this job's children instead.")] = None,
) -> Page[Job]:
    """The newest first."""
    query = select(JobRow).where(JobRow.parent_id == parent)
    if kind or not parent:
        query = query.where(JobRow.kind.in_([kind] if kind else JOB_KINDS))
    if status:
        query = query.where(JobRow.status == status)
    with store.read() as session:
        return paging.rows(session, query, JobRow.id, Job.model_validate, newest_first=True)


@router.get("/jobs/{job_id}")
def get_job(job_id: str, store: StoreParameter) -> Job:
    return Job.model_validate(service.read_job(store, job_id))


@router.post("/jobs/{job_id}/cancel")
def cancel_job(job_id: str, store: StoreParameter) -> Job:
    """Also cancels its evaluations. 409 if it has succeeded or failed."""
    with store.transition() as session:
        job = ledger.cancel(session, job_id)
    return Job.model_validate(job)


@router.post("/jobs/{job_id}/resume")
def resume_job(job_id: str, store: StoreParameter) -> Job:
    """Try a failed job again, from its last checkpoint and with the verdicts that it has paid for."""
    with store.transition() as session:
        job = ledger.resume(session, job_id)
    return Job.model_validate(job)
