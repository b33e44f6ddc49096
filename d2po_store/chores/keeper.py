"""Runs each chore in a thread of its own, so that one that hangs or fails holds up no other."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from d2po_store.chores.retention import apply_retention
from d2po_store.chores.tracking import Tracker
from d2po_store.chores.webhooks import Courier
from d2po_store.seats import Seats
from d2po_store.store import Store
from d2po_store.trash import empty_trash

_RETENTION_SECONDS = 3600
logger = logging.getLogger(__name__)


@contextmanager
def keeping(store: Store) -> Iterator[None]:
    stopped = threading.Event()
    seats = Seats(store)
    seats.doubt_leases()
    chores: dict[str, tuple[Callable[[], None], float]] = {
        "leases": (partial(_reconcile, seats), min(2, store.settings.lease_seconds / 2)),
        "webhooks": (Courier(store).send_due, 0.5),
        "trash": (partial(empty_trash, store), 1),
        "retention": (partial(apply_retention, store), _RETENTION_SECONDS),
    }
    if store.settings.mlflow_url:
        chores["MLflow export"] = (Tracker(store).export_due, 2)
    for name, (chore, seconds) in chores.items():
        threading.Thread(target=_repeat, args=(name, chore, seconds, stopped), name=name, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _repeat(name: str, chore: Callable[[], None], seconds: float, stopped: threading.Event) -> None:
    was_failing = False
    while not stopped.is_set():
        try:
            chore()
            was_failing = False
        except Exception as error:
            if not was_failing:
                logger.warning("The chore '%s' failed, and will be tried again: %s", name, error)
            was_failing = True
        stopped.wait(seconds)


def _reconcile(seats: Seats) -> None:
    """If the only worker dies, its job must be queued again, or no autoscaler would start another."""
    try:
        seats.reclaim_expired()
        seats.assign(None)
    except Exception:
        seats.doubt_leases()
        raise
