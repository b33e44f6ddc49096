"""Reaches the service: its address and key, retries, pages and refusals."""

import os
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from d2po.credentials import saved_key
from d2po_store.views.base import Page, Problem

M = TypeVar("M", bound=BaseModel)
DEFAULT_URL = "http://127.0.0.1:8000"
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_TRY_AGAIN = (429, 502, 503, 504)
_FIRST_PAGE_SIZE, _PAGE_SIZE = 100, 1000


class ApiError(Exception):
    """The service refused a request. `problem` has the code and the field at fault."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        field, detail = self.problem.field, self.problem.detail
        return f"{field}: {detail}" if field and not detail.startswith(field) else detail


class Connection:
    """Once the service has answered, what is safe to repeat outlasts `retry_seconds` of an outage or a rate limit."""

    def __init__(self, url: str | None = None, api_key: str | None = None, *, retry_seconds: float = 60) -> None:
        self.url = httpx.URL(url or os.environ.get("D2PO_URL") or DEFAULT_URL)
        local = self.url.host in _LOOPBACK
        key = api_key or os.environ.get("D2PO_API_KEY") or (saved_key() if local else None)
        self._http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {key.strip()}"} if key else {},
            timeout=httpx.Timeout(600, connect=10),
            trust_env=not local,  # a proxy has no business with the local key
        )
        self._retry_seconds = retry_seconds
        self._has_answered = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _one(self, view: type[M], method: str, path: str, **options: Any) -> M:
        return view.model_validate_json(self._request(method, path, **options).content)

    def _delete(self, *path: str) -> None:
        self._request("DELETE", route(*path), repeatable=False)  # a repeat would not find it, and say so

    def _all(self, view: type[M], path: str, **parameters: Any) -> Iterator[M]:
        size = parameters.get("limit", _PAGE_SIZE)  # the first page is small, since many callers want no more
        parameters = {"limit": _FIRST_PAGE_SIZE} | {name: value for name, value in parameters.items() if value}
        while True:
            page = self._one(Page[view], "GET", path, params=parameters)  # type: ignore[valid-type]
            yield from page.items
            if not page.next_cursor:
                return
            parameters |= {"cursor": page.next_cursor, "limit": size}

    def _request(self, method: str, path: str, *, repeatable: bool = True, **options: Any) -> httpx.Response:
        deadline = time.monotonic() + self._retry_seconds * repeatable
        while True:
            pause = 1.0
            try:
                response = self._http.request(method, path, **options)
                self._has_answered = True
                if response.status_code not in _TRY_AGAIN or time.monotonic() > deadline:
                    return checked(response)
                asked = response.headers.get("retry-after", "")
                pause = min(int(asked), self._retry_seconds) if asked.isdecimal() else pause
            except httpx.TransportError as error:
                never_reached = (
                    isinstance(error, httpx.ConnectError | httpx.UnsupportedProtocol) and not self._has_answered
                )
                if never_reached or time.monotonic() > deadline:
                    raise
            time.sleep(pause)


def as_body(spec: BaseModel | Mapping[str, Any]) -> dict[str, Any]:
    return spec.model_dump(mode="json") if isinstance(spec, BaseModel) else dict(spec)


def once(idempotency_key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}


def route(*parts: str) -> str:
    return "/" + "/".join(quote(part, safe="").replace(".", "%2E") for part in parts)


def checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    try:
        problem = Problem.model_validate_json(response.read())
    except ValidationError:
        detail = f"{response.url} answered {response.status_code}, and not as d2po would."
        problem = Problem(
            title=response.reason_phrase, status=response.status_code, code="unexpected_reply", detail=detail
        )
    raise ApiError(problem)
