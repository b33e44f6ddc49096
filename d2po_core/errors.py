"""Failures that the user can act on. Each has a stable code, and its message says what to change."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar


class D2poError(Exception):
    """Trying again unchanged would fail again, so a job that raises this is not retried."""

    code: ClassVar[str] = "error"

    def __init__(self, message: str, *, field: str | None = None, details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.field = field
        self.details = details

    def describe(self) -> dict[str, Any]:
        return {"code": self.code, "message": str(self), "field": self.field, "details": self.details}


class InvalidSpecError(D2poError):
    code = "invalid_spec"


class InvalidDatasetError(D2poError):
    code = "invalid_dataset"


class InvalidFileError(D2poError):
    code = "invalid_file"


class MissingAssetError(D2poError):
    code = "missing_asset"


class BudgetExceededError(D2poError):
    code = "budget_exceeded"


class NoUsableRowsError(D2poError):
    code = "no_usable_rows"


class ModelNotFoundError(D2poError):
    code = "model_not_found"


class UnsupportedModelError(D2poError):
    code = "unsupported_model"


class ModelChangedError(D2poError):
    code = "model_changed"


class NoChatTemplateError(D2poError):
    code = "no_chat_template"


class OutOfMemoryError(D2poError):
    code = "out_of_memory"


class NonFiniteError(D2poError):
    code = "non_finite"


class EvaluationFailedError(D2poError):
    code = "evaluation_failed"


class NotFoundError(D2poError):
    code = "not_found"


class ConflictError(D2poError):
    code = "conflict"


class ForbiddenError(D2poError):
    code = "forbidden"


class QuotaExceededError(D2poError):
    code = "quota_exceeded"


class DamagedObjectError(D2poError):
    code = "damaged_object"


class InvalidCursorError(D2poError):
    code = "invalid_cursor"

    def __init__(self) -> None:
        super().__init__("That is not a cursor of this list. Pass on a page's next_cursor.", field="cursor")


class Interrupted(Exception):
    """The run was asked to stop and did. Starting it again continues it."""


class NeedsSmallerPlan(Exception):
    """Memory ran out where the processes cannot recover in place. A restart with a smaller plan may fit."""


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch raises a RuntimeError, whose wording differs between the CPU and CUDA."""
    from_torch = isinstance(error, RuntimeError) and (
        "can't allocate memory" in str(error) or "out of memory" in str(error)
    )
    return from_torch or isinstance(error, MemoryError)


@contextmanager
def named_by(field: str, advice: str = "") -> Iterator[None]:
    """What a request's body names and does not exist is a fault of that field."""
    try:
        yield
    except NotFoundError as error:
        raise InvalidSpecError(f"{error} {advice}".rstrip(), field=field) from None


def lacking_extra(name: str) -> str:
    return f"This needs the `{name}` extra. The service's operator adds it with `pip install '.[{name}]'` in a clone."
