"""The connected workers."""

from fastapi import APIRouter
from sqlalchemy import select

from api.paging import PagingParameter
from api.parameters import CallerParameter, WholeStore
from d2po_store.seats import live_workers
from d2po_store.tables import JobRow, SeatRow, WorkerRow
from d2po_store.views.base import Page
from d2po_store.views.workers import Assignment, Worker, WorkerStatus

router = APIRouter(tags=["workers"])


@router.get("/workers")
def list_workers(caller: CallerParameter, store: WholeStore, paging: PagingParameter) -> Page[WorkerStatus]:
    def describe(worker: WorkerRow) -> WorkerStatus:
        running = [
            Assignment(job_id=seat.job_id if project == caller.project else None, gpus=seat.gpus)
            for seat, project in seats
            if seat.worker_id == worker.id
        ]
        return WorkerStatus(**Worker.model_validate(worker).model_dump(), running=running)

    with store.read() as session:
        seats = session.execute(select(SeatRow, JobRow.project).join(JobRow)).all()
        return paging.rows(session, live_workers(session), WorkerRow.id, describe)
