"""A retried request gets the job that the first one made."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from d2po_core.errors import ConflictError
from d2po_store.tables import JobRow


@dataclass(frozen=True)
class Retry:
    """Use it within one transition, so that requests which race take turns."""

    key: str | None
    resource: str = ""
    """One key may serve a dataset and the job that trains on it. No header holds the newline that parts them."""

    @property
    def _stored(self) -> str | None:
        return self.key and (f"{self.resource}\n{self.key}" if self.resource else self.key)

    def earlier(self, session: Session, is_same: Callable[[dict[str, Any]], bool]) -> JobRow | None:
        job = session.scalar(select(JobRow).where(JobRow.idempotency_key == self._stored)) if self.key else None
        if job and not is_same(job.request or job.spec):
            raise ConflictError(
                f"That key was used for another {(self.resource or 'spec').split()[0]}.", field="Idempotency-Key"
            )
        return job

    def remember(self, job: JobRow, request: dict[str, Any]) -> None:
        job.idempotency_key, job.request = self._stored, None if request == job.spec else request
