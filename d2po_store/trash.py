"""Removes objects that no row refers to.

Only folders that a transaction has named are swept. A database that was restored, or pointed at another's bucket,
therefore deletes nothing that it does not know.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import IO

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from d2po_store.database import database_time
from d2po_store.due import claim_due
from d2po_store.layout import attempt_folder, job_folder
from d2po_store.outages import DATABASE_OUTAGES
from d2po_store.store import Store
from d2po_store.tables import CheckpointRow, JobRow, TrashRow
from d2po_store.views.jobs import Status

_UPLOAD_TIME = timedelta(days=1)
_RETRY_TIME = timedelta(minutes=1)
_ATTEMPT = re.compile(r"jobs/[^/]+/attempt-(\d+)/")


def sweep_later(session: Session, prefix: str, delay: timedelta = timedelta()) -> TrashRow:
    session.add(row := TrashRow(prefix=prefix, due_at=database_time(session) + delay))
    return row


@contextmanager
def registering(store: Store, key: str, content: Path | IO[bytes]) -> Iterator[tuple[Session, Callable[[], None]]]:
    """Store an upload, and yield a transition for its row. The object goes again unless the function is called."""
    with store.write() as session:
        mark = sweep_later(session, key, _UPLOAD_TIME)
    store.objects.put(key, content)
    marked = TrashRow.id == mark.id
    try:
        with store.transition() as session:

            def keep() -> None:
                session.execute(delete(TrashRow).where(marked))

            yield session, keep
    finally:
        with suppress(*DATABASE_OUTAGES), store.write() as session:
            session.execute(update(TrashRow).where(marked).values(due_at=database_time(session)))


def empty_trash(store: Store) -> None:
    while row := claim_due(store, TrashRow, _RETRY_TIME):
        _sweep(store, row.prefix)
        with store.write() as session:
            session.execute(delete(TrashRow).where(TrashRow.id == row.id))


def _sweep(store: Store, prefix: str) -> None:
    top, _, rest = prefix.partition("/")
    if top != "jobs":  # an upload, which is one object
        store.objects.delete_unfinished(prefix)
        store.objects.delete([prefix])
        return
    with store.read() as session:
        # Read before the listing: an attempt that has ended can never register more.
        job = session.get(JobRow, rest.partition("/")[0])
        folders = (
            list(session.scalars(select(CheckpointRow.folder).where(CheckpointRow.job_id == job.id))) if job else []
        )
    if job is None:
        store.objects.delete_unfinished(prefix)
        store.objects.delete(store.objects.sizes(prefix))
        return
    wanted = tuple(
        f"{each if isinstance(each, str) else each['prefix']}/" for each in (*job.artifacts.values(), *folders)
    )
    last_ended = job.attempt - (job.status == Status.RUNNING)
    sizes = store.objects.sizes(job_folder(job.id))
    left = [
        key
        for key in sizes
        if (match := _ATTEMPT.match(key)) and int(match[1]) <= last_ended and not f"{key}/".startswith(wanted)
    ]
    for number in range(1, last_ended + 1):
        store.objects.delete_unfinished(attempt_folder(job.id, number))
    store.objects.delete(left)
    size = sum(sizes.values()) - sum(sizes[key] for key in left)
    with store.write() as session:
        session.execute(update(JobRow).where(JobRow.id == job.id).values(stored_bytes=size))
