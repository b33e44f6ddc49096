"""Starts the API, a worker, or both with everything they need in one folder."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

import uvicorn
from filelock import FileLock, Timeout
from pydantic import ValidationError
from pydantic_settings import SettingsError
from sqlalchemy import URL
from sqlalchemy.exc import ArgumentError, OperationalError

from api.app import create_app
from d2po.failures import CommandError, ExitCode
from d2po_store import schema
from d2po_store.chores.keeper import keeping
from d2po_store.logs import start_logging
from d2po_store.seats import live_workers
from d2po_store.settings import Settings
from d2po_store.store import Store
from workers.service import WorkerService

_OPEN_STREAMS_SECONDS = 5


@contextmanager
def _explaining_the_database() -> Iterator[None]:
    try:
        yield
    except ArgumentError:
        raise CommandError("D2PO_DATABASE_URL must be postgresql://… or sqlite:///…") from None
    except OperationalError as error:
        raise CommandError(f"The database does not answer: {error.orig}", ExitCode.UNREACHABLE) from None


def open_store() -> Store:
    try:
        settings = Settings()
    except ValidationError as error:  # without the values, which may be secrets
        faults = [f"D2PO_{'__'.join(map(str, each['loc'])).upper()}: {each['msg']}" for each in error.errors()]
        raise CommandError(f"Check the environment. {'; '.join(faults)}.") from None
    except SettingsError as error:
        raise CommandError(f"Check the environment: {error}.") from None
    return Store(settings)


@_explaining_the_database()
def migrate() -> None:
    if not (url := os.environ.get("D2PO_DATABASE_URL")):
        raise CommandError("Set D2PO_DATABASE_URL.")
    schema.migrate(url)


def run_api(host: str, port: int) -> None:
    store = _migrated_store()
    key = store.settings.api_key.get_secret_value().strip() if store.settings.api_key else ""
    if not key:
        raise CommandError("Set D2PO_API_KEY. The API has no open mode.")
    start_logging(store.settings)
    listener = _listen(host, port)
    with keeping(store):
        _server(store, key).run([listener])


def run_worker(once_within: float | None) -> None:
    worker = WorkerService(_migrated_store(), once_within)
    start_logging(worker.store.settings)
    _on_signals(worker.stop)
    worker.run()


@_explaining_the_database()
def check_worker() -> None:
    with open_store().read() as session:
        hosts = {worker.id.rpartition("-")[0] for worker in session.scalars(live_workers(session))}
    if socket.gethostname() not in hosts:
        raise CommandError("No worker on this host has reported within its lease.", ExitCode.FAILED)


def run_embedded(data_dir: Path, port: int, api_key: str, on_ready: Callable[[str], None]) -> None:
    if sys.stderr.isatty():
        os.environ.setdefault("D2PO_LOG_FORMAT", "text")
    stopped = threading.Event()
    _on_signals(stopped.set)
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
    with lock, _listen("127.0.0.1", port) as listener, ExitStack() as cleanup:
        if not os.environ.get("D2PO_SCRATCH_DIR"):
            os.environ["D2PO_SCRATCH_DIR"] = str(data_dir / "scratch")
            cleanup.callback(os.environ.pop, "D2PO_SCRATCH_DIR")  # a later service would take it for the operator's
        (data_dir / "scratch").mkdir(exist_ok=True)
        migrate()
        store = open_store()
        store.wakeups.ping()  # makes the broker's tables before two threads race to
        server, worker = _server(store, api_key), WorkerService(store)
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


@_explaining_the_database()
def _migrated_store() -> Store:
    store = open_store()
    if not schema.is_current(store.engine):
        raise CommandError("The database is not at this version's schema. Run `d2po migrate`.")
    return store


def _server(store: Store, api_key: str) -> uvicorn.Server:
    if store.settings.mlflow_url and not find_spec("mlflow"):
        raise CommandError("D2PO_MLFLOW_URL needs the `mlflow` extra.")
    app = create_app(store, api_key)
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=_OPEN_STREAMS_SECONDS)
    return uvicorn.Server(config)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise CommandError(
            f"Cannot listen on {host} port {port}: {os.strerror(error.errno or 0)}. Try --port."
        ) from None
    # Accepted connections inherit this. Without it, every answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _on_signals(stop: Callable[[], None]) -> None:
    """The first signal stops gracefully, and a second at once."""

    def handle(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
