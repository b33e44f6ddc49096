"""Every error leaves as an RFC 9457 problem document, with a stable code and the field at fault."""

import logging
import re
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from obstore.exceptions import BaseError as ObjectStoreError
from starlette.exceptions import HTTPException

from d2po_core.errors import ConflictError, D2poError, ForbiddenError, NotFoundError, QuotaExceededError
from d2po_core.specs.evaluation import BENCHMARKS
from d2po_core.specs.kinds import JOB_KINDS
from d2po_core.specs.objectives import OBJECTIVE_NAMES
from d2po_store.database import storable
from d2po_store.outages import DATABASE_OUTAGES
from d2po_store.views.base import FieldError, Problem

MEDIA_TYPE = "application/problem+json"
_DOCUMENT = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"content": _DOCUMENT, "description": "The request was refused."},
    "5XX": {"content": _DOCUMENT, "description": "The service failed. The request may be repeated."},
}
_STATUSES: dict[type[D2poError], int] = {
    ForbiddenError: 403,
    QuotaExceededError: 403,
    NotFoundError: 404,
    ConflictError: 409,
}
_CODES = {400: "bad_request", 404: "not_found", 405: "method_not_allowed", 413: "too_large", 416: "bad_range"}
_ERRORS_SHOWN = 20
# Pydantic puts the tag of a union's member into the path, which the user did not write.
_UNION_TAGS = re.compile(
    rf"^({'|'.join(JOB_KINDS)})(\.|$)"
    rf"|(?<=objective)\.({'|'.join(OBJECTIVE_NAMES)})\b"
    rf"|(?:(?<=evaluation)|(?<=\d))\.({'|'.join(BENCHMARKS)})\b"
)
_STEP = re.compile(r"steps\.[^.]+\.")
logger = logging.getLogger(__name__)


def problem(
    status: int, code: str, detail: str, field: str | None = None, errors: list[FieldError] | None = None
) -> Response:
    title = HTTPStatus(status).phrase
    body = Problem(title=title, status=status, code=code, detail=storable(detail), field=field, errors=errors or [])
    return Response(body.model_dump_json(), status, media_type=MEDIA_TYPE)


def unavailable(error: Exception) -> Response:
    logger.warning("A dependency failed: %s", error)
    response = problem(503, "unavailable", "The database or the object store does not answer, or is full. Try again.")
    response.headers["Retry-After"] = "1"
    return response


def _field_error(error: dict[str, Any], body: Any) -> FieldError:
    if error["type"] == "json_invalid" and len(error["loc"]) > 1:
        line = str(body)[: error["loc"][1]].count("\n") + 1
        return FieldError(field=None, message=f"The body is not valid JSON on line {line}: {error['ctx']['error']}")
    if isinstance(body, bytes):
        return FieldError(field=None, message="Send the body with 'Content-Type: application/json'")
    path = ".".join(str(part) for part in error["loc"][1:] if part != "[key]")
    step = match[0] if (match := _STEP.match(path)) else ""
    path = step + ("kind" if error["type"] == "unknown_kind" else _UNION_TAGS.sub("", path.removeprefix(step)))
    message = "Unknown field" if error["type"] == "extra_forbidden" else error["msg"].removeprefix("Value error, ")
    return FieldError(field=storable(path.rstrip(".")) or None, message=storable(message))


def install(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    def invalid_request(_: Request, failure: RequestValidationError) -> Response:
        errors = [_field_error(error, failure.body) for error in failure.errors()[:_ERRORS_SHOWN]]
        detail = "; ".join(f"{each.field}: {each.message}" if each.field else each.message for each in errors)
        return problem(422, "invalid_request", f"{detail}.", errors[0].field, errors)

    @app.exception_handler(D2poError)
    def refused(_: Request, error: D2poError) -> Response:
        return problem(_STATUSES.get(type(error), 422), error.code, str(error), error.field)

    @app.exception_handler(HTTPException)
    def http_error(_: Request, error: HTTPException) -> Response:
        response = problem(error.status_code, _CODES.get(error.status_code, "error"), str(error.detail))
        response.headers.update(error.headers or {})
        return response

    for outage in (*DATABASE_OUTAGES, ObjectStoreError, OSError):
        app.add_exception_handler(outage, lambda _, error: unavailable(error))
