"""Calls a registered server, within its operator's limit, until each request has a reply or has had its tries."""

import json
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

import httpx

from d2po_core.data.messages import message_text
from d2po_core.judging.replies import Replies, Reply
from d2po_core.judging.servers import SHORTEST_SECRET, Server

Call = Callable[[dict[str, Any]], Any]
"""Posts a body, and returns the server's JSON."""
_TRIES = 3
"""Of a request whose replies arrive but cannot be used."""
_FIRST_BACKOFF_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 60
_LONGEST_RETRY_AFTER_SECONDS = 3600
_PASSING = (408, 409, 429)
_ABOUT_THE_REQUEST = (400, 413, 422)


class Unusable(Exception):
    """The reply arrived and holds no verdict. Asking again may help."""


class Failed(Exception):
    """Asking again will not help."""

    def __init__(self, message: str, *, is_fatal: bool = False) -> None:
        super().__init__(message)
        self.is_fatal = is_fatal


class _Stopped(Exception):
    pass


def reply_text(choice: dict[str, Any]) -> str:
    return message_text(choice["message"]).encode(errors="replace").decode()


class ServerClient:
    def __init__(self, name: str, server: Server, path: str = "/chat/completions") -> None:
        self.name, self.server = name, server
        self._url = str(server.base_url.unicode_string()).rstrip("/") + path
        self._key = server.api_key and server.api_key.get_secret_value()
        self._quiet_until = 0.0
        """A Retry-After holds back every thread."""

    @property
    def identity(self) -> dict[str, Any]:
        """Holds no address, since results show it."""
        server = self.server
        return {"name": server.model, "server": self.name, "version": server.version, "options": server.options}

    def ask(
        self,
        phase: str,
        requests: Sequence[Any],
        perform: Callable[[int, Call], dict[str, Any]],
        replies: Replies,
        failure_share: float,
        scope: str | None = None,
    ) -> list[Reply]:
        """`perform` makes one request's calls and returns its value, or raises Unusable or Failed."""

        def produce(indices: list[int], should_stop: Callable[[], bool]) -> Iterator[tuple[int, Reply]]:
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=None)
            headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
            with (
                httpx.Client(headers=headers, timeout=self.server.timeout_seconds, limits=limits) as http,
                ThreadPoolExecutor(self.server.concurrency) as pool,
            ):
                futures = {pool.submit(self._obtain, http, partial(perform, i), should_stop): i for i in indices}
                try:
                    yield from ((futures[done], reply) for done in as_completed(futures) if (reply := done.result()))
                finally:
                    pool.shutdown(cancel_futures=True)

        with replies.store.turn_at(self.name):  # taken first, since the job before may ask the same
            return replies.get(phase, [self._url, self.identity, scope], requests, produce, failure_share)

    def _obtain(
        self, http: httpx.Client, perform: Callable[[Call], dict[str, Any]], should_stop: Callable[[], bool]
    ) -> Reply | None:
        """None if it was stopped before it cost anything."""
        usage: Counter[str] = Counter()
        failure, is_fatal = "", False
        for _ in range(_TRIES):
            try:
                return Reply(perform(partial(self._call, http, usage, should_stop)), usage=usage)
            except Unusable as error:
                failure = str(error)
            except (LookupError, TypeError, AttributeError, ValueError):
                failure = "The server's reply is not in the expected format."
            except Failed as error:
                failure, is_fatal = str(error), error.is_fatal
                break
            except _Stopped:
                if not usage:
                    return None
                failure = failure or "It was stopped."
                break
        return Reply({}, failure.replace(self._key, "***") if self._key else failure, usage, is_fatal)

    def _call(
        self, http: httpx.Client, usage: Counter[str], should_stop: Callable[[], bool], body: dict[str, Any]
    ) -> Any:
        body = {"model": self.server.model, **body, **self.server.options}
        body = {name: value for name, value in body.items() if value is not None}
        not_before = 0.0
        for attempt in range(self.server.retries + 1):
            while not should_stop() and (wait := max(not_before, self._quiet_until) - time.monotonic()) > 0:
                time.sleep(min(wait, 0.1))
            if should_stop():
                raise _Stopped
            try:
                response = http.post(self._url, json=body)
            except httpx.RequestError as error:
                failure = f"Server {self.name} does not answer ({type(error).__name__})."
            else:
                text = response.text.replace(self._key, "***") if self._key else response.text
                if response.is_success:
                    return self._counted(
                        json.loads(text if len(self._key or "") >= SHORTEST_SECRET else response.text), usage
                    )
                failure = f"Server {self.name} answered {response.status_code}: {text:.300}"
                if not (response.is_server_error or response.status_code in _PASSING):
                    raise Failed(failure, is_fatal=response.status_code not in _ABOUT_THE_REQUEST)
                self._quiet_until = max(self._quiet_until, time.monotonic() + _retry_after(response))
            backoff = min(_LONGEST_BACKOFF_SECONDS, _FIRST_BACKOFF_SECONDS * 2**attempt)
            not_before = time.monotonic() + backoff * random.uniform(0.5, 1)
        raise Failed(failure)

    def _counted(self, reply: Any, usage: Any) -> Any:
        usage["calls"] += 1
        counts = reply.get("usage") or {}
        for name, price in (
            ("prompt_tokens", self.server.input_price),
            ("completion_tokens", self.server.output_price),
        ):
            usage[name] += counts.get(name) or 0
            if price is not None:
                usage["cost"] += (counts.get(name) or 0) * price / 1e6
        if self.server.has_prices and not counts:
            raise Failed(f"Server {self.name} has prices but reports no usage, so its cost is unknown.", is_fatal=True)
        return reply


def _retry_after(response: httpx.Response) -> float:
    """The header is seconds or a date."""
    header = response.headers.get("retry-after", "0")
    with suppress(ValueError):
        seconds = parsedate_to_datetime(header).timestamp() - time.time() if "GMT" in header else float(header)
        return min(_LONGEST_RETRY_AFTER_SECONDS, seconds)
    return 0
