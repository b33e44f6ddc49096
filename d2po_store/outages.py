"""Waits out a database or an object store that is away."""

import time
from collections.abc import Callable
from typing import TypeVar

from obstore.exceptions import GenericError
from sqlalchemy.exc import OperationalError

T = TypeVar("T")
OUTAGE_SECONDS = 600


def outlasting_outage(action: Callable[[], T], seconds: float = OUTAGE_SECONDS) -> T:
    """Repeat the action, since giving up would cost a job its progress."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return action()
        except (OperationalError, GenericError):
            if time.monotonic() >= deadline:
                raise
            time.sleep(1)
