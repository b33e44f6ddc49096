"""The whole service's figures, for Prometheus."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from sqlalchemy import func, select
from sqlalchemy.orm import Session, aliased

from api.parameters import CallerParameter, WholeStore
from d2po_core.errors import ForbiddenError
from d2po_core.specs import Resources
from d2po_store.database import database_time, settings_of
from d2po_store.seats import OVER_QUOTA, connected_workers
from d2po_store.tables import DeliveryRow, DependencyRow, JobRow, SeatRow, TrackedRunRow, TrashRow
from d2po_store.views.access import OPERATORS_PROJECT
from d2po_store.views.jobs import Kind, Queue, Status

router = APIRouter(tags=["health"])


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def scrape(caller: CallerParameter, store: WholeStore, request: Request) -> Response:
    """For any key of the project `default`. They name no project or job."""
    if caller.project != OPERATORS_PROJECT:
        raise ForbiddenError(f"That needs a key of the project '{OPERATORS_PROJECT}'.")
    with store.read() as session:
        text = generate_latest(_Ledger(session)) + generate_latest(request.app.state.registry)
    return Response(text, media_type=CONTENT_TYPE_LATEST)


@dataclass(frozen=True)
class _Ledger:
    session: Session

    def collect(self) -> Iterator[GaugeMetricFamily]:
        session, now = self.session, database_time(self.session)
        jobs = session.execute(select(JobRow.kind, JobRow.status, func.count()).group_by(JobRow.kind, JobRow.status))
        counts = dict.fromkeys(product(Kind, Status), 0) | {(kind, status): count for kind, status, count in jobs}
        yield _gauge("jobs", "Jobs in the ledger.", ["kind", "status"], counts)

        workers = connected_workers(session)
        pools = {(pool,): 0 for pool in ("default", *(worker.pool for worker in workers))}
        connected, gpus, gpus_wanted, workers_wanted = (Counter(pools) for _ in range(4))
        for worker in workers:
            connected[worker.pool,] += 1
            gpus[worker.pool,] += len(worker.gpus)
        for resources, queue, count in self._demand():
            workers_wanted[resources.pool,] += count * resources.nodes
            each = 0 if queue == Queue.LIGHT else 1 if resources.gpus is None else resources.gpus
            gpus_wanted[resources.pool,] += count * resources.nodes * each
        yield _gauge("workers", "Connected workers.", ["pool"], connected)
        yield _gauge("gpus", "Of the connected workers.", ["pool"], gpus)
        yield _gauge("queued_gpus", "GPUs that queued jobs need.", ["pool"], gpus_wanted)
        yield _gauge("queued_nodes", "Workers that queued jobs and light tasks need.", ["pool"], workers_wanted)
        yield _gauge("gpus_in_use", "Held by attempts.", [], {(): sum(map(len, session.scalars(select(SeatRow.gpus))))})

        oldest = session.scalar(select(func.min(JobRow.created_at)).where(JobRow.status == Status.QUEUED)) or now
        age = max(0, (now - oldest).total_seconds())
        yield _gauge("oldest_queued_job_seconds", "Since its submission.", [], {(): age})
        chores: dict[str, Any] = {"webhooks": DeliveryRow, "trash": TrashRow}
        chores |= {"mlflow": TrackedRunRow} if settings_of(session).mlflow_url else {}
        backlog = {(name,): session.scalar(select(func.count(table.due_at))) or 0 for name, table in chores.items()}
        yield _gauge("backlog", "Background work that is not done.", ["chore"], backlog)

    def _demand(self) -> Iterator[tuple[Resources, Queue, int]]:
        """A job that waits for a quick check counts, and one that a quota holds back does not."""
        check = aliased(JobRow)
        unchecked = select(DependencyRow.job_id).join(check, check.id == DependencyRow.needs_id)
        unchecked = unchecked.where(check.queue == Queue.LIGHT, check.status.in_([Status.QUEUED, Status.RUNNING]))
        is_next = (JobRow.status == Status.QUEUED) | ((JobRow.status == Status.WAITING) & JobRow.id.in_(unchecked))
        is_allowed = ~func.coalesce(JobRow.waiting_for, "").startswith(OVER_QUOTA)
        sorts = select(JobRow.resources, JobRow.queue, func.count()).group_by(JobRow.resources, JobRow.queue)
        for resources, queue, count in self.session.execute(sorts.where(is_next, is_allowed)):
            yield Resources.model_validate_json(resources), queue, count


def _gauge(name: str, meaning: str, labels: list[str], values: Mapping[Any, float]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"d2po_{name}", meaning, labels=labels)
    for label_values, value in values.items():
        gauge.add_metric(list(map(str, label_values)), value)
    return gauge
