"""Gives each request an id, times it, and logs those that change something or fail."""

import logging
import re
import secrets
import time

from prometheus_client import CollectorRegistry, Histogram
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.problems import problem
from d2po_store.logs import log_context

_GIVEN_ID = re.compile(r"[A-Za-z0-9_.:-]{1,128}")
_JOB = re.compile(r"/jobs/(job_[0-9a-f]+)")
logger = logging.getLogger(__name__)


class Observer:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self.app = app
        self._seconds = Histogram(
            "d2po_http_request_seconds", "Until the answer begins.", ["method", "route", "status"], registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, given = time.perf_counter(), Headers(scope=scope).get("x-request-id", "")
        request_id = given if _GIVEN_ID.fullmatch(given) else secrets.token_hex(8)
        log_context.set({"request_id": request_id})
        has_begun = False

        async def observing_send(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun = True
                added = [(b"x-request-id", request_id.encode()), (b"x-content-type-options", b"nosniff")]
                message["headers"] = [*message["headers"], *added]
                self._record(scope, message, time.perf_counter() - started)
            await send(message)

        try:
            return await self.app(scope, receive, observing_send)
        except Exception:
            if has_begun:
                raise
            logger.exception("The request failed.")
            failure = problem(500, "internal_error", f"The service failed. Its log has the cause, under {request_id}.")
            return await failure(scope, receive, observing_send)

    def _record(self, scope: Scope, start: Message, seconds: float) -> None:
        method, status, route = scope["method"], start["status"], scope.get("route")
        is_known = route and method in getattr(route, "methods", ())  # or callers could make any number of series
        self._seconds.labels(*(method, route.path) if route and is_known else ("", ""), status).observe(seconds)
        if method != "GET" or status >= 400:
            if job := _JOB.match(Headers(scope=start).get("location", scope["path"])):
                log_context.get()["job_id"] = job[1]
            logger.info("%s %.200s: %d after %.3f s", method, scope["path"], status, seconds)
