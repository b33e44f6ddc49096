"""The connected workers."""

from fastapi import APIRouter

from api.paging import PagingParameter, StoreParameter
from d2po_store.seats import live_workers
from d2po_store.tables import WorkerRow
from d2po_store.views import Page, Worker

router = APIRouter(tags=["workers"])


@router.get("/workers")
def list_workers(store: StoreParameter, paging: PagingParameter) -> Page[Worker]:
    with store.read() as session:
        return paging.rows(session, live_workers(session), WorkerRow.id, Worker.model_validate)
