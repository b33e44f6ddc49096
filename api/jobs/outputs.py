"""What a job leaves behind: metrics, events, logs, checkpoints and evaluations."""

import math
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Annotated, Any, TypeVar

import anyio
from fastapi import APIRouter, Header, Query, Response
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import Text, func, select
from sqlalchemy.orm import InstrumentedAttribute
from sse_starlette import EventSourceResponse

from api.jobs.reading import evaluations_hint, read_job
from api.paging import Paging, PagingParameter
from api.parameters import StoreParameter
from d2po_core.errors import ConflictError, NotFoundError
from d2po_core.specs.base import MAX_COUNT, Identifier
from d2po_store import ledger
from d2po_store.notices import describe_job
from d2po_store.store import Store
from d2po_store.tables import CheckpointRow, EventRow, JobRow, LogRow, MetricsRow
from d2po_store.views.base import Page
from d2po_store.views.evaluations import JudgedAnswer
from d2po_store.views.jobs import Checkpoint, Event, Job, Kind, LogLine, Metrics

T = TypeVar("T")
router = APIRouter(prefix="/jobs/{job_id}", tags=["jobs"])
_EVENT_STREAM = "text/event-stream"
_POLL_SECONDS = 0.25


def _page(
    store: Store,
    job_id: str,
    paging: Paging,
    key: InstrumentedAttribute[int],
    view: Callable[[Any], T],
    *,
    newest_first: bool = False,
    **wanted: str,
) -> Page[T]:
    with store.read() as session:
        query = select(key.class_).filter_by(job_id=ledger.get_job(session, job_id).id, **wanted)
        return paging.rows(session, query, key, view, newest_first=newest_first)


@router.get("/metrics", response_model=Page[Metrics])
def list_metrics(
    job_id: str,
    store: StoreParameter,
    paging: PagingParameter,
    points: Annotated[
        int | None, Query(ge=4, le=1000, description="Thin the updates evenly to at most so many, for a curve.")
    ] = None,
) -> Response:
    """One item an update. Any step serves as a cursor."""
    # As text, so that only Pydantic's compiled code handles each figure.
    step, figures = MetricsRow.step, MetricsRow.figures.cast(Text)
    with store.read() as session:
        job = ledger.get_job(session, job_id)
        query = select(step, figures).filter_by(job_id=job.id).where(step > min(paging.number(), MAX_COUNT))
        if points and (last := session.scalar(select(func.max(step)).filter_by(job_id=job.id)) or 0) > points:
            query = query.where(
                step.in_(_thinned(last, (job.resolved_spec or job.spec)["training"]["validate_every"], points))
            )
        rows = session.connection().execute(query.order_by(step).limit(paging.limit + 1)).all()
    items = ",".join(f'{{"step":{number},{text[1:]}' for number, text in rows[: paging.limit])
    more = f'"{rows[paging.limit - 1].step}"' if len(rows) > paging.limit else "null"
    page = Page[Metrics].model_validate_json(f'{{"items":[{items}],"next_cursor":{more}}}')
    return Response(page.model_dump_json(), media_type="application/json")


def _thinned(last: int, validate_every: int, points: int) -> set[int]:
    """The first and the last, and a share for those that validate. Strides double, so that a live curve holds still."""

    def some(steps: range, most: int) -> range:
        return steps[:: 1 << (math.ceil(len(steps) / most) - 1).bit_length()]

    validating = some(range(validate_every, last + 1, validate_every), points // 4)
    return {*some(range(1, last + 1), points - len(validating) - 1), *validating, last}


@router.get("/logs")
def list_logs(job_id: str, store: StoreParameter, paging: PagingParameter, newest_first: bool = False) -> Page[LogLine]:
    """The output of the job's processes. Any id serves as a cursor."""
    return _page(store, job_id, paging, LogRow.id, LogLine.model_validate, newest_first=newest_first)


@router.get("/checkpoints")
def list_checkpoints(
    job_id: str, store: StoreParameter, paging: PagingParameter, newest_first: bool = False
) -> Page[Checkpoint]:
    return _page(store, job_id, paging, CheckpointRow.step, Checkpoint.model_validate, newest_first=newest_first)


@router.get("/events", response_model=Page[Event], responses={200: {"content": {_EVENT_STREAM: {}}}})
def list_events(
    job_id: str,
    store: StoreParameter,
    paging: PagingParameter,
    kind: Annotated[Identifier | None, Query(description="Such as `warning`. Not for the stream.")] = None,
    newest_first: bool = False,
    accept: Annotated[str, Header(include_in_schema=False)] = "",
    last_event_id: Annotated[str | None, Header(pattern=r"^[0-9]{0,18}$")] = None,
) -> Page[Event] | Response:
    """With `Accept: text/event-stream`, a stream that ends when the job does. Any id serves as a cursor."""
    if _EVENT_STREAM not in accept:
        wanted = {"kind": kind} if kind else {}
        return _page(store, job_id, paging, EventRow.id, Event.model_validate, newest_first=newest_first, **wanted)
    return EventSourceResponse(_follow(store, read_job(store, job_id).id, last_event_id or str(paging.number())))


async def _follow(store: Store, job_id: str, cursor: str) -> AsyncIterator[dict[str, str]]:
    while True:
        # The status is read first, so that the job's last event cannot slip between the two reads.
        try:
            ended = (await run_in_threadpool(read_job, store, job_id)).status.has_ended
            page = await run_in_threadpool(
                _page, store, job_id, Paging(1000, cursor), EventRow.id, Event.model_validate
            )
        except NotFoundError:  # it ended and was deleted since the last look
            return
        for event in page.items:
            cursor = str(event.id)
            yield {"id": cursor, "data": event.model_dump_json()}
        if not page.next_cursor:
            if ended:
                return
            await anyio.sleep(_POLL_SECONDS)


@router.get("/evaluations")
def list_evaluations(job_id: str, store: StoreParameter, paging: PagingParameter) -> Page[Job]:
    """Each is a job, with its figures in `result`. They appear once the model is trained."""
    query = select(JobRow).where(JobRow.parent_id == read_job(store, job_id).id, JobRow.kind == Kind.EVALUATE)
    with store.read() as session:
        return paging.rows(session, query, JobRow.id, partial(describe_job, settings=store.settings))


@router.get("/verdicts")
def list_verdicts(job_id: str, store: StoreParameter, paging: PagingParameter) -> Page[JudgedAnswer]:
    """Of an evaluation: each answer with its verdicts. `/files` has them in the benchmark's own formats."""
    job = read_job(store, job_id)
    if "verdicts" not in job.artifacts:
        raise ConflictError(f"Only an evaluation that has succeeded has verdicts. {evaluations_hint(job)}")
    return paging.lines(store, job.artifacts["verdicts"], JudgedAnswer)
