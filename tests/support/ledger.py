"""Drives the ledger by hand, with no process behind an attempt."""

from datetime import timedelta

from sqlalchemy import delete, select

from d2po_store import ledger
from d2po_store.outcomes import Outcome
from d2po_store.seats import Seats, key_of
from d2po_store.tables import JobRow, MentionRow, MetricsRow, SeatRow
from d2po_store.views.jobs import Queue
from d2po_store.views.workers import Gpu, Worker

FINISHED = Outcome(ending="finished", result={"ok": True})
CRASHED = Outcome(ending="crashed", message="Gone.")
FAILED = Outcome(ending="failed", error={"code": "x", "message": "Line 3 is bad."})


def submit(store, kind="train", needs=(), spec=None, **resources):
    with store.transition() as session:
        needed = [ledger.get_job(session, job_id) for job_id in needs]
        return ledger.submit(
            session, {"kind": kind, "dataset": "d", "resources": resources} | (spec or {}), needs=needed
        ).id


def job(store, job_id):
    with store.read() as session:
        return ledger.get_job(session, job_id)


def connect(store, name="w", gpus=0, **more):
    devices = [Gpu(id=f"{name}{number}", name="", memory_gb=80) for number in range(gpus)]
    Seats(store).announce(
        Worker(id=name, pool="default", queues=list(Queue), gpus=devices, address="127.0.0.1", **more)
    )


def claim(store, name="w", gpus=0):
    connect(store, name, gpus)
    Seats(store).assign(name)
    return [key_of(seat) for seat in Seats(store).take(name)]


def control(store, action, job_id):
    with store.transition() as session:
        return action(session, job_id)


def age(store, key, **earlier):
    with store.write() as session:
        seat = session.get(SeatRow, key)
        for column, hours in earlier.items():
            setattr(seat, column, getattr(seat, column) - timedelta(hours=hours))


def copy_job(session, job_id, copies):
    original = dict(session.execute(select(JobRow.__table__).filter_by(id=job_id)).mappings().one())
    rows = [original | {"id": f"job_00{job_id[-8:]}{number:012x}", "idempotency_key": None} for number in range(copies)]
    session.execute(JobRow.__table__.insert(), rows)
    mentions = session.execute(select(MentionRow.__table__).filter_by(job_id=job_id)).mappings().all()
    session.execute(MentionRow.__table__.insert(), [{**each, "job_id": row["id"]} for row in rows for each in mentions])


def multiply(store, job_id, *, jobs, steps):
    """Add copies of a real job, and draw its own metrics out."""
    with store.write() as session:
        copy_job(session, job_id, jobs)
        figures = session.get(MetricsRow, (job_id, 1)).figures
        session.execute(delete(MetricsRow).filter_by(job_id=job_id))
        rows = [{"job_id": job_id, "step": n, "figures": figures | {"loss": n**-0.1}} for n in range(1, steps + 1)]
        session.execute(MetricsRow.__table__.insert(), rows)
