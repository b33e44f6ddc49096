"""The API and a worker in one process, with all that they store in one folder."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import URL

from d2po.failures import CommandError
from d2po.services.api import api_server, listen
from d2po.services.database import migrate, open_store
from d2po.services.worker import on_signals
from d2po_store.chores.keeper import keeping
from d2po_store.logs import start_logging
from d2po_store.settings import Settings
from workers.service import WorkerService


def run_embedded(data_dir: Path, port: int, api_key: str, on_ready: Callable[[str], None]) -> None:
    if sys.stderr.isatty():
        os.environ.setdefault("D2PO_LOG_FORMAT", "text")
    stopped = threading.Event()
    on_signals(stopped.set)
    with embedded_service(data_dir, port, api_key) as url:
        start_logging(Settings())
        on_ready(url)
        stopped.wait()


@contextmanager
def embedded_service(data_dir: Path, port: int, api_key: str) -> Iterator[str]:
    """Yield the URL. On leaving, running jobs checkpoint; they go on when the service next starts."""
    data_dir = data_dir.expanduser().absolute()
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(data_dir / "lock").acquire(blocking=False)
    except Timeout:
        raise CommandError(f"Another d2po service is using {data_dir}.") from None
    # Through the environment, which the jobs' processes inherit.
    os.environ["D2PO_DATABASE_URL"] = str(URL.create("sqlite", database=str(data_dir / "d2po.db")))
    os.environ["D2PO_BROKER_URL"] = f"sqla+{URL.create('sqlite', database=str(data_dir / 'broker.db'))}"
    os.environ["D2PO_STORAGE_URL"] = (data_dir / "objects").as_uri()
    with lock, listen("127.0.0.1", port) as listener, ExitStack() as cleanup:
        if not os.environ.get("D2PO_SCRATCH_DIR"):
            os.environ["D2PO_SCRATCH_DIR"] = str(data_dir / "scratch")
            cleanup.callback(os.environ.pop, "D2PO_SCRATCH_DIR")  # a later service would take it for the operator's
        (data_dir / "scratch").mkdir(exist_ok=True)
        migrate()
        store = open_store()
        store.wakeups.ping()  # makes the broker's tables before two threads race to
        server, worker = api_server(store, api_key), WorkerService(store)
        serving = threading.Thread(target=server.run, args=([listener],), daemon=True)
        working = threading.Thread(target=worker.run, daemon=True)
        cleanup.enter_context(keeping(store))
        serving.start()
        working.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            worker.stop()
            working.join()
            server.should_exit = True
            serving.join()
