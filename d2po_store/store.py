"""One handle on the database, the object store and the broker."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from d2po_store.database import connect, lock_ledger
from d2po_store.objects import Objects
from d2po_store.settings import Settings

if TYPE_CHECKING:
    from d2po_store.wakeups import Wakeups

T = TypeVar("T")
_OUTAGE_SECONDS = 600


class Store:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.engine = connect(settings.database_url.get_secret_value())
        self.objects = Objects(settings.storage_url)
        self._writer = self.engine.execution_options(writes=True)

    @cached_property
    def wakeups(self) -> "Wakeups":
        from d2po_store.wakeups import Wakeups  # a job's own processes never need Celery

        return Wakeups(self.settings.broker_url.get_secret_value())

    def read(self) -> Session:
        return Session(self.engine)

    @contextmanager
    def write(self) -> Iterator[Session]:
        """A transaction that changes no job's status."""
        with Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session

    @contextmanager
    def transition(self) -> Iterator[Session]:
        """A transaction that may. The queues named in `session.info["wake"]` are woken after the commit."""
        with self.write() as session:
            lock_ledger(session.connection())
            queues = session.info["wake"] = set()
            yield session
        for queue in queues:
            self.wakeups.send(queue)


def outlasting_outage(action: Callable[[], T]) -> T:
    """Repeat a transaction while the database restarts, since giving up would cost a job its progress."""
    deadline = time.monotonic() + _OUTAGE_SECONDS
    while True:
        try:
            return action()
        except OperationalError:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)
