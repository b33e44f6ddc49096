"""Checks the key, its rate and the body's size before any of the body is read. What is not listed here is closed."""

import math
import time

from starlette.datastructures import Headers, QueryParams
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.callers import Caller, Callers
from api.problems import problem, unavailable
from d2po_store.logs import log_context
from d2po_store.outages import DATABASE_OUTAGES
from d2po_store.views.access import Role

OPEN_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})
OPEN_FOLDERS = ("/docs/", "/dashboard/")
MAX_JSON_BYTES = 2**20
MAX_FILE_BYTES = 64 * 2**20
_READING = ("GET", "HEAD")


class Guard:
    def __init__(self, app: ASGIApp, callers: Callers, max_upload_bytes: int) -> None:
        self.app = app
        self._callers = callers
        self._file_limits = {"datasets": max_upload_bytes, "answers": MAX_FILE_BYTES, "assets": MAX_FILE_BYTES}
        self._allowances: dict[str, tuple[float, float]] = {}
        """For each key, when it was last seen and how many requests it had left."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in OPEN_PATHS or scope["path"].startswith(OPEN_FOLDERS):
            return await self.app(scope, receive, send)
        headers, limit = Headers(scope=scope), MAX_JSON_BYTES
        if headers.get("content-type", "").startswith("multipart/form-data"):
            limit = self._file_limits.get(scope["path"].split("/")[1], limit)
        if refusal := await self._refusal(scope, headers, limit):
            return await refusal(scope, receive, send)
        received = 0

        async def counting_receive() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, _too_large(limit))
            return message

        return await self.app(scope, counting_receive, send)

    async def _refusal(self, scope: Scope, headers: Headers, limit: int) -> Response | None:
        try:
            caller = await self._identify(scope, headers)
        except DATABASE_OUTAGES as error:
            return unavailable(error)
        if caller is None:
            refusal = problem(401, "unauthorized", "Send a valid key as 'Authorization: Bearer KEY'.")
            refusal.headers["WWW-Authenticate"] = "Bearer"
            return refusal
        scope.setdefault("state", {})["caller"] = caller
        log_context.get().update(project=caller.project, key_id=caller.key_id)
        if seconds := self._seconds_to_wait(caller):
            refusal = problem(429, "rate_limited", f"The key may make {caller.requests_per_minute} requests a minute.")
            refusal.headers["Retry-After"] = str(seconds)
            return refusal
        if scope["method"] not in _READING and caller.role == Role.READ:
            return problem(403, "forbidden", "This key may only read.")
        if int(headers.get("content-length", 0)) > limit:
            return problem(413, "too_large", _too_large(limit))
        return None

    async def _identify(self, scope: Scope, headers: Headers) -> Caller | None:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return await self._callers.by_key(key.strip())
        token = QueryParams(scope["query_string"]).get("token")
        return await self._callers.by_link(scope["path"], token) if token and scope["method"] in _READING else None

    def _seconds_to_wait(self, caller: Caller) -> int:
        """A token bucket that holds a minute's requests."""
        if not (rate := caller.requests_per_minute):
            return 0
        now = time.monotonic()
        seen_at, left = self._allowances.get(caller.key_id, (now, rate))
        left = min(rate, left + (now - seen_at) * rate / 60)
        self._allowances[caller.key_id] = now, left - (left >= 1)
        return 0 if left >= 1 else math.ceil((1 - left) * 60 / rate)


def _too_large(limit: int) -> str:
    return f"The request's body is over the limit of {limit:,} bytes."
