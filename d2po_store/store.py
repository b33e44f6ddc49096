"""One handle on the database, the object store and the broker."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import cache
from typing import TYPE_CHECKING, Any, Self

from sqlalchemy.orm import Session

from d2po_store.database import connect, lock_ledger
from d2po_store.objects import Objects
from d2po_store.settings import Settings

if TYPE_CHECKING:
    from d2po_store.wakeups import Wakeups


class Store:
    def __init__(self, settings: Settings, *, patience: float = 0) -> None:
        """`patience` is how many seconds of an object store's outage to wait out."""
        self.settings = settings
        self.engine = connect(settings.database_url.get_secret_value())
        self.objects = Objects(settings.storage_url, patience)
        self._writer = self.engine.execution_options(writes=True)
        self._info: dict[str, Any] = {"settings": settings}

    def within(self, project: str | None) -> Self:
        """A handle whose every query leaves out the other projects' rows. With None, one that sees all."""
        scoped = copy(self)
        scoped._info = self._info | {"project": project}
        return scoped

    @property
    def wakeups(self) -> "Wakeups":
        return _wakeups(self.settings.broker_url.get_secret_value())

    def read(self) -> Session:
        return Session(self.engine, info=self._info)

    @contextmanager
    def write(self) -> Iterator[Session]:
        """A transaction that changes no job's status."""
        with Session(self._writer, expire_on_commit=False, info=self._info) as session, session.begin():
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


@cache
def _wakeups(broker_url: str) -> "Wakeups":
    from d2po_store.wakeups import Wakeups  # a job's own processes never need Celery

    return Wakeups(broker_url)
