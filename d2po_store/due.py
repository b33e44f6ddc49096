"""Hands each piece of background work to one process at a time."""

from datetime import timedelta
from typing import TypeVar

from sqlalchemy import ColumnElement, select

from d2po_store.database import database_time
from d2po_store.store import Store
from d2po_store.tables import DeliveryRow, TrackedRunRow, TrashRow

Due = TypeVar("Due", DeliveryRow, TrackedRunRow, TrashRow)


def claim_due(store: Store, table: type[Due], hold: timedelta, *conditions: ColumnElement[bool]) -> Due | None:
    """The row that has been due longest. It falls due again after `hold`, in case this process dies."""
    with store.read() as session:  # most calls find nothing, and should not take SQLite's write lock
        due = select(table).where(table.due_at <= (now := database_time(session)), *conditions)
        due = due.order_by(table.due_at).limit(1)
        if not session.scalar(due):
            return None
    with store.write() as session:
        if row := session.scalar(due.with_for_update(skip_locked=True)):
            row.due_at = now + hold
    return row
