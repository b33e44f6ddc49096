"""The HTTP API, with the chores that run beside it."""

import gc
import os
import socket
from importlib.util import find_spec

import uvicorn

from api.app import create_app
from d2po.failures import CommandError
from d2po.services.database import migrated_store
from d2po_core.errors import lacking_extra
from d2po_store.chores.keeper import keeping
from d2po_store.logs import start_logging
from d2po_store.store import Store

_OPEN_STREAMS_SECONDS = 5


def run_api(host: str, port: int) -> None:
    store = migrated_store()
    key = store.settings.api_key.get_secret_value().strip() if store.settings.api_key else ""
    if not key:
        raise CommandError("Set D2PO_API_KEY. The API has no open mode.")
    start_logging(store.settings)
    listener = listen(host, port)
    with keeping(store):
        api_server(store, key).run([listener])


def api_server(store: Store, api_key: str) -> uvicorn.Server:
    if store.settings.mlflow_url and not find_spec("mlflow"):
        raise CommandError(f"D2PO_MLFLOW_URL is set. {lacking_extra('mlflow')}")
    app = create_app(store, api_key)
    gc.freeze()  # or each full collection holds every request up while it walks what was imported
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=_OPEN_STREAMS_SECONDS)
    return uvicorn.Server(config)


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise CommandError(
            f"Cannot listen on {host} port {port}: {os.strerror(error.errno or 0)}. Try --port."
        ) from None
    # Accepted connections inherit this. Without it, every answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
