"""Checks the key and the body's size before any of the body is read. A route is closed unless it is listed here."""

import hmac

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.problems import problem

OPEN_PATHS = frozenset({"/healthz", "/readyz", "/docs", "/openapi.json"})
MAX_JSON_BYTES = 2**20
MAX_FILE_BYTES = 64 * 2**20


class Guard:
    def __init__(self, app: ASGIApp, api_key: str, max_upload_bytes: int) -> None:
        self.app = app
        self._key = api_key.encode()
        self._max_upload_bytes = max_upload_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in OPEN_PATHS:
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(key.strip().encode("latin-1"), self._key):
            refusal = problem(401, "unauthorized", "Send a valid key as 'Authorization: Bearer KEY'.")
            refusal.headers["WWW-Authenticate"] = "Bearer"
            return await refusal(scope, receive, send)

        limit = MAX_JSON_BYTES
        if headers.get("content-type", "").startswith("multipart/form-data"):
            resource = scope["path"].split("/")[1]
            limit = {"datasets": self._max_upload_bytes, "answers": MAX_FILE_BYTES, "assets": MAX_FILE_BYTES}.get(
                resource, limit
            )
        too_large = f"The request's body is over the limit of {limit:,} bytes."
        if int(headers.get("content-length", 0)) > limit:
            return await problem(413, "too_large", too_large)(scope, receive, send)
        received = 0

        async def counting_receive() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, too_large)
            return message

        return await self.app(scope, counting_receive, send)
