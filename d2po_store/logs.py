"""The service's own log: a JSON object a line, with the request and the job that it is about."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from d2po_store.settings import Settings

log_context: ContextVar[dict[str, Any]] = ContextVar("log_context")
"""Fields for every line that this request or thread writes."""
_OURS = ("api", "workers", "d2po_store")


class _Formatter(logging.Formatter):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings

    def format(self, record: logging.LogRecord) -> str:
        time, message = (
            datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            super().format(record),
        )
        message, context = self._settings.redacted(message), log_context.get({})
        if self._settings.log_format == "json":
            return json.dumps(
                {"time": time, "level": record.levelname, "logger": record.name, "message": message} | context
            )
        return f"{time} {record.levelname} {repr(message)[1:-1]}"  # so that no text in it can forge a line


def start_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(settings))
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in _OURS:
        logging.getLogger(name).setLevel(logging.INFO)
