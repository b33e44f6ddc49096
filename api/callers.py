"""Who a request comes from: by its key, or by a link that a key has signed."""

import hmac
import re
import time
from dataclasses import dataclass, field

from fastapi.concurrency import run_in_threadpool
from sqlalchemy import ColumnElement, select

from d2po_store import projects
from d2po_store.keys import digest_of
from d2po_store.store import Store
from d2po_store.tables import KeyRow
from d2po_store.views.access import OPERATORS_PROJECT, Limits, Role

_OPERATORS_KEY_ID = "operator"
_REMEMBERED_SECONDS = 1
"""So long may another API process take to notice a revoked key or a new limit."""


@dataclass(frozen=True)
class Caller:
    key_id: str
    project: str
    role: Role
    requests_per_minute: int | None
    secret: str = field(repr=False)

    @property
    def is_operator(self) -> bool:
        return self.role == Role.ADMIN and self.project == OPERATORS_PROJECT

    def sign(self, path: str, expiry: int) -> str:
        """A token that lets anyone read this one path until then, unless the key is revoked first."""
        claim = f"{self.key_id}.{expiry}"
        return f"{claim}.{hmac.new(self.secret.encode(), f'{claim}.{path}'.encode(), 'sha256').hexdigest()}"


class Callers:
    def __init__(self, store: Store, operators_key: str) -> None:
        self._store = store
        self._operators_digest = digest_of(operators_key)
        self._recent: dict[str, tuple[float, Caller]] = {}

    async def by_key(self, key: str) -> Caller | None:
        digest = digest_of(key)
        found_at, caller = self._recent.get(digest, (0.0, None))
        if time.monotonic() - found_at > _REMEMBERED_SECONDS:
            condition = None if hmac.compare_digest(digest, self._operators_digest) else KeyRow.digest == digest
            if caller := await run_in_threadpool(self._find, condition):
                self._recent[digest] = time.monotonic(), caller
        return caller

    async def by_link(self, path: str, token: str) -> Caller | None:
        if not (match := re.fullmatch(r"(\w{1,64})\.([0-9]{1,12})\.[0-9a-f]{64}", token, re.ASCII)):
            return None
        caller = await run_in_threadpool(self._find, None if match[1] == _OPERATORS_KEY_ID else KeyRow.id == match[1])
        is_valid = (
            caller and int(match[2]) > time.time() and hmac.compare_digest(caller.sign(path, int(match[2])), token)
        )
        return caller if is_valid else None

    def forget(self) -> None:
        self._recent.clear()

    def _find(self, condition: ColumnElement[bool] | None) -> Caller | None:
        """With no condition, the holder of D2PO_API_KEY."""
        with self._store.read() as session:
            key: KeyRow | None = KeyRow(
                id=_OPERATORS_KEY_ID, project=OPERATORS_PROJECT, role=Role.ADMIN, digest=self._operators_digest
            )
            if condition is not None:
                key = session.scalar(select(KeyRow).where(condition, KeyRow.revoked_at.is_(None)))
            if key is None:
                return None
            project = projects.get_project(session, key.project)
            rate = Limits(**project.limits).requests_per_minute
            return Caller(key.id, key.project, key.role, rate, secret=project.secret + key.digest)
