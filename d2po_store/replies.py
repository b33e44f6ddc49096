"""Verdicts and answers that have been paid for, and whose turn it is to call a server."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import delete, select
from sqlalchemy.dialects import postgresql, sqlite

from d2po_core.errors import Interrupted
from d2po_core.judging.replies import Usage
from d2po_store import ledger
from d2po_store.attempts import Attempt
from d2po_store.store import outlasting_outage
from d2po_store.tables import ReplyRow, ServerTurnRow
from d2po_store.views import Status

_KEYS_AT_ONCE = 1000
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class StoredReplies:
    attempt: Attempt
    stop_requested: Callable[[], bool]

    def recall(self, keys: Sequence[str]) -> dict[str, dict[str, Any]]:
        batches = [keys[start : start + _KEYS_AT_ONCE] for start in range(0, len(keys), _KEYS_AT_ONCE)]
        queries = [select(ReplyRow).where(ReplyRow.key.in_(batch)) for batch in batches]
        return self.attempt.read(lambda session: {row.key: row.value for q in queries for row in session.scalars(q)})

    def keep(self, values: Mapping[str, dict[str, Any]], usage: Usage) -> None:
        """Not fenced: what a lost attempt paid for is as good as any."""
        insert: Any = sqlite.insert if self.attempt.store.engine.name == "sqlite" else postgresql.insert

        def once() -> None:
            with self.attempt.store.write() as session:
                for key, value in values.items():
                    session.execute(insert(ReplyRow).values(key=key, value=value).on_conflict_do_nothing())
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
        if not outlasting_outage(lambda: self._take_turn(server)):
            self.attempt.set_progress(f"waiting for server {server}", None)
            while not outlasting_outage(lambda: self._take_turn(server)):
                if self.stop_requested():
                    raise Interrupted
                time.sleep(_POLL_SECONDS)
        yield
        outlasting_outage(lambda: self._end_turn(server))

    def _take_turn(self, server: str) -> bool:
        with self.attempt.store.transition() as session:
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
