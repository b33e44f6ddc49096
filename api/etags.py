"""Gives every JSON answer to a GET an ETag, so that a caller who polls gets no body until it changes."""

import hashlib

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class ETags:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "GET":
            return await self.app(scope, receive, send)
        held: list[Message] = []

        async def tagging_send(message: Message) -> None:
            if message.get("status") == 200 and (b"content-type", b"application/json") in message["headers"]:
                return held.append(message)
            if held:
                start = held.pop()
                if not message.get("more_body"):
                    _tag(start, message, Headers(scope=scope).get("if-none-match", ""))
                await send(start)
            return await send(message)

        return await self.app(scope, receive, tagging_send)


def _tag(start: Message, body: Message, known: str) -> None:
    headers, tag = MutableHeaders(scope=start), f'"{hashlib.sha256(body["body"]).hexdigest()[:32]}"'
    headers.update({"ETag": tag, "Cache-Control": "private, no-cache"})
    if tag in known or known == "*":
        start["status"], body["body"] = 304, b""
        del headers["content-length"]
