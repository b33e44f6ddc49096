"""Verdicts and answers that have been paid for, and whose turn it is to call a server."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import delete, select

from d2po_core.errors import Interrupted
from d2po_core.host import Reporter
from d2po_core.judging.replies import Usage
from d2po_store import ledger
from d2po_store.attempts import Attempt
from d2po_store.database import insert_into, project_of
from d2po_store.outages import outlasting_outage
from d2po_store.tables import ReplyRow, ServerTurnRow
from d2po_store.views.jobs import Status

_KEYS_AT_ONCE = 1000
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class StoredReplies:
    attempt: Attempt
    reporter: Reporter

    def recall(self, keys: Sequence[str]) -> dict[str, dict[str, Any]]:
        batches = [keys[start : start + _KEYS_AT_ONCE] for start in range(0, len(keys), _KEYS_AT_ONCE)]
        queries = [select(ReplyRow).where(ReplyRow.key.in_(batch)) for batch in batches]
        return self.attempt.read(lambda session: {row.key: row.value for q in queries for row in session.scalars(q)})

    def keep(self, values: Mapping[str, dict[str, Any]], usage: Usage) -> None:
        """Not fenced: what a lost attempt paid for is as good as any."""

        def once() -> None:
            with self.attempt.store.write() as session:
                for key, value in values.items():
                    row = insert_into(session, ReplyRow).values(project=project_of(session), key=key, value=value)
                    session.execute(row.on_conflict_do_nothing())
                if usage:
                    job = ledger.get_job(session, self.attempt.job_id, lock=True)
                    total = Counter(job.usage)
                    total.update(usage)
                    job.usage = dict(total)

        outlasting_outage(once)

    def usage(self) -> Usage:
        return self.attempt.job().usage or {}

    @contextmanager
    def turn_at(self, server: str) -> Iterator[None]:
        """One job at a time keeps all calls within the operator's limit. A turn ends with its attempt at the latest."""
        while not outlasting_outage(lambda: self._take_turn(server)):
            self.reporter.progress(f"waiting for server {server}")
            if self.reporter.stop_requested():
                raise Interrupted
            time.sleep(_POLL_SECONDS)
        yield
        outlasting_outage(lambda: self._end_turn(server))

    def _take_turn(self, server: str) -> bool:
        with self.attempt.store.within(None).transition() as session:
            if turn := session.get(ServerTurnRow, server):
                holder = ledger.get_job(session, turn.job_id)
                if holder.id != self.attempt.job_id and (holder.status, holder.attempt) == (
                    Status.RUNNING,
                    turn.attempt,
                ):
                    return False
            session.merge(ServerTurnRow(server=server, job_id=self.attempt.job_id, attempt=self.attempt.number))
            return True

    def _end_turn(self, server: str) -> None:
        with self.attempt.store.write() as session:
            session.execute(
                delete(ServerTurnRow).filter_by(server=server, job_id=self.attempt.job_id, attempt=self.attempt.number)
            )
