"""Reads the benchmarks' files: rows of any kind, and models' answers."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from d2po_core.data.faults import MalformedRow
from d2po_core.data.messages import conversation_text, messages
from d2po_core.data.readers import read_rows
from d2po_core.data.row import Row
from d2po_core.data.values import column_name, text
from d2po_core.errors import InvalidDatasetError, InvalidFileError

T = TypeVar("T")
_COLUMNS = {"instruction", "prompt", "question_id", "uid", "preference"}


@dataclass(frozen=True)
class StoredAnswer:
    """Found by its question's id, or else by the question's text."""

    id: str | None
    prompt: str | None
    turns: list[str]
    model: str | None
    style: dict[str, Any] | None = None


def read_each(path: Path, what: str, read: Callable[[Row], T]) -> list[T]:
    """`what` names the kind of file, for the error."""
    items, line = [], 1
    try:
        for line, row in read_rows(path, _is_header):  # noqa: B007 (the error names it)
            if isinstance(row, MalformedRow):
                raise row
            items.append(read(Row(row, {})))
    except (MalformedRow, InvalidDatasetError, LookupError, TypeError, ValueError, AttributeError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InvalidFileError(f"Line {line} is not that of {what}: {reason:.300}.", field="file") from None
    if not items:
        raise InvalidFileError(f"The file has no rows, where {what} was expected.", field="file")
    return items


def _is_header(cells: list[str]) -> bool:
    return len(cells) > 1 and not _COLUMNS.isdisjoint(map(column_name, cells))


def question_id(row: Row) -> str:
    return str(row["uid"] if "uid" in row else row["question_id"]).strip().removesuffix(".0")  # as pandas writes 81


def read_answers(path: Path) -> list[StoredAnswer]:
    return read_each(path, "a file of answers", _answer)


def _answer(row: Row) -> StoredAnswer:
    model = next((str(row[name]) for name in ("generator", "model", "model_id") if name in row), None)
    if "choices" in row:  # MT-Bench's, and Arena-Hard's before April 2025
        turns = [turn["content"] if isinstance(turn, dict) else turn for turn in row.listed("choices")[0]["turns"]]
        return StoredAnswer(question_id(row), None, [_text(turn) for turn in turns], model, row.get("conv_metadata"))
    if "uid" in row:
        content = row.listed("messages")[-1]["content"]
        answer = content["answer"] if isinstance(content, dict) else content
        return StoredAnswer(question_id(row), None, [_text(answer)], model, row.get("metadata"))
    asked = row["prompt"] if "prompt" in row else row["instruction"]
    prompt = asked if isinstance(asked, str) else conversation_text(messages(asked, "prompt", ("role", "content")))
    return StoredAnswer(None, _text(prompt), [_text(row["output"])], model)


def _text(value: Any) -> str:
    return text(value, "output").encode().decode()  # refuses bytes that were not UTF-8
