"""Waits out a database or an object store that is away."""

import time
from collections.abc import Callable
from typing import TypeVar

from obstore.exceptions import GenericError
from sqlalchemy import exc

T = TypeVar("T")
OUTAGE_SECONDS = 600
DATABASE_OUTAGES = (exc.OperationalError, exc.TimeoutError)
"""It does not answer, or so slowly that every connection is taken."""


def outlasting_outage(action: Callable[[], T], seconds: float = OUTAGE_SECONDS) -> T:
    """Repeat the action, since giving up would cost a job its progress."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return action()
        except (*DATABASE_OUTAGES, GenericError):
            if time.monotonic() >= deadline:
                raise
            time.sleep(1)
