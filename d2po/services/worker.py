"""A worker, until a signal stops it."""

import signal
from collections.abc import Callable

from d2po.services.database import migrated_store
from d2po_store.logs import start_logging
from workers.service import WorkerService


def run_worker(once_within: float | None) -> None:
    worker = WorkerService(migrated_store(), once_within)
    start_logging(worker.store.settings)
    on_signals(worker.stop)
    worker.run()


def on_signals(stop: Callable[[], None]) -> None:
    """The first signal stops gracefully, and a second at once."""

    def handle(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
