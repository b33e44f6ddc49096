"""A row under our names for its columns, with the parts that many layouts share."""

import re
from collections.abc import Mapping
from typing import Any

from d2po_core.data.faults import MalformedRow
from d2po_core.data.messages import messages, prompt_turns, said
from d2po_core.data.records import Message
from d2po_core.data.values import column_name, number, parsed, text

PROMPT_COLUMNS = ("prompt", "conversations", "context", "instruction", "question", "query", "messages", "input")
_MESSAGE_KEYS = ("role", "content")


def mapped_columns(fields: Mapping[Any, str]) -> dict[str, str]:
    """Without the part of a field mapping that renames a message's keys."""
    return {ours: theirs for ours, theirs in fields.items() if ours not in _MESSAGE_KEYS}


class Row(dict[str, Any]):
    """Null values count as absent."""

    def __init__(self, given: Any, fields: Mapping[Any, str]) -> None:
        if not isinstance(given, dict):
            raise MalformedRow("a row must be a JSON object")
        for header, value in given.items():
            if value is not None and self.setdefault(column_name(header), value) is not value:
                raise MalformedRow(f"the row has the field '{column_name(header)}' twice, in different spellings")
        self._keys = fields.get("role", "role"), fields.get("content", "content")
        renamed = mapped_columns(fields)
        found = {ours: self._find(theirs) for ours, theirs in renamed.items()}
        for name in (*renamed, *map(column_name, renamed.values())):
            self.pop(name, None)
        self.update({ours: value for ours, value in found.items() if value is not None})
        if self._keys != _MESSAGE_KEYS:  # the CSV reader knows messages by their usual keys only
            opening = re.compile(rf"""\s*\[\s*\{{\s*['"]({"|".join(map(re.escape, self._keys))})['"]""")
            self.update({name: parsed(v, name) for name, v in self.items() if isinstance(v, str) and opening.match(v)})

    def _find(self, path: str) -> Any:
        if column_name(path) in self:
            return self[column_name(path)]
        column, *steps = path.split(".")
        value = self.get(column_name(column))
        for step in steps if value is not None else ():
            inner = parsed(value, path, (dict, list))
            value = (inner if isinstance(inner, dict) else {str(i): each for i, each in enumerate(inner)}).get(step)
            if value is None:
                break
        return value

    def listed(self, name: str) -> list[Any]:
        items: list[Any] = parsed(self[name], name)
        return items

    def number(self, name: str) -> float | None:
        return number(self.get(name), name)

    def turns(self, value: Any, name: str) -> list[Message]:
        """Messages, or an answer in one string."""
        return [said("assistant", value)] if isinstance(value, str) else messages(value, name, self._keys)

    @property
    def prompt_column(self) -> str | None:
        present = [name for name in PROMPT_COLUMNS if name in self]
        return next((name for name in present if self[name]), present[0] if present else None)

    def prompt(self) -> list[Message]:
        if not (name := self.prompt_column):
            return []
        if not isinstance(question := self[name], str):
            return messages(question, name, self._keys)
        if name == "context":
            name = next((other for other in PROMPT_COLUMNS if other != name and self._text(other)), name)
        # A question follows its `context`, and as in LLaMA-Factory an `input` follows its instruction.
        parts = {column: self._text(column) for column in ("context", name, "input")}
        if name == "prompt":  # it is often the others already joined
            parts = {column: part for column, part in parts.items() if column == name or part not in question}
        question = "\n".join(filter(None, parts.values()))
        return [*self._history(), *prompt_turns(question)] if question else []

    def _text(self, name: str) -> str:
        return value if isinstance(value := self.get(name), str) and value.strip() else ""

    def _history(self) -> list[Message]:
        exchanges = parsed(self.get("history") or [], "history")
        if not all(isinstance(exchange, list) and len(exchange) == 2 for exchange in exchanges):
            return messages(exchanges, "history", self._keys)
        roles = ("user", "assistant")
        return [said(role, text(t, "history")) for each in exchanges for role, t in zip(roles, each, strict=True)]

    def conversations(self, answers: Mapping[str, Any]) -> list[list[Message]]:
        """Each answer behind the row's prompt. `answers` are by the name to blame."""
        prompt, sides = self.prompt(), [self.turns(value, name) for name, value in answers.items()]
        # Sides that open with a question may hold the whole conversation, which the prompt then only repeats.
        if all(side and side[0]["role"] != "assistant" for side in sides):
            column = self.prompt_column
            if column == "messages" or isinstance(self.get(column or ""), str):
                return sides
            if all(side[: len(prompt)] == prompt for side in sides):
                return sides
        return [prompt + side for side in sides]
