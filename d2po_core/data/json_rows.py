"""Reads JSON and JSON Lines a row at a time, with the line on which each row starts."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from d2po_core.data.faults import MAX_ROW_CHARACTERS, TOO_LONG, MalformedRow, UnreadableRest

_READ_SIZE = 2**18
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()


def _explain(error: Exception) -> MalformedRow:
    if isinstance(error, json.JSONDecodeError):
        return MalformedRow(f"not valid JSON: {error.msg}")
    return MalformedRow("the row nests too deeply" if isinstance(error, RecursionError) else str(error))


def read_lines(text: TextIO) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_CHARACTERS + 1), ""), start=1):
        if len(line) > MAX_ROW_CHARACTERS:
            yield number, UnreadableRest(TOO_LONG)
            return
        if line.strip() == "{":
            yield number, UnreadableRest("an object spans several lines: write one row a line, or a JSON array of rows")
            return
        if line.strip():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                yield number, _explain(error)


class ArrayReader:
    """The standard decoder on a moving window. It cannot go on past a syntax error."""

    def __init__(self, text: TextIO) -> None:
        self.text = text
        self.window = ""
        self.position = 0
        self.line = 1

    def rows(self) -> Iterator[tuple[int, Any]]:
        try:
            self._take("[")
            while not self._take("]"):
                if not self._peek():
                    raise MalformedRow("the file ends before the array's closing ']'")
                yield self.line, self._decode()
                if not self._take(",") and self._peek() not in ("]", ""):
                    raise MalformedRow("not valid JSON: expected ',' or ']' after a row")
            if self._peek():
                raise MalformedRow("text follows the array's closing ']'")
        except MalformedRow as problem:
            yield self.line, UnreadableRest(str(problem))

    def _advance(self, position: int) -> None:
        self.line += self.window.count("\n", self.position, position)
        self.position = position

    def _read_more(self) -> bool:
        # Doubling keeps the repeated decoding of one long row linear.
        more = self.text.read(max(_READ_SIZE, len(self.window) - self.position))
        if more:
            self.window, self.position = self.window[self.position :] + more, 0
        return bool(more)

    def _peek(self) -> str:
        while True:
            space = _SPACE.match(self.window, self.position)
            self._advance(space.end() if space else self.position)
            if self.position < len(self.window) or not self._read_more():
                return self.window[self.position : self.position + 1]

    def _take(self, character: str) -> bool:
        found = self._peek() == character
        self.position += found
        return found

    def _decode(self) -> Any:
        while True:
            try:
                row, end = _DECODER.raw_decode(self.window, self.position)
            except json.JSONDecodeError as error:
                cut_off = error.msg.startswith("Unterminated") or error.pos > len(self.window) - 16
                if cut_off and len(self.window) - self.position > MAX_ROW_CHARACTERS:
                    raise MalformedRow(TOO_LONG) from None
                if not (cut_off and self._read_more()):
                    self._advance(error.pos)
                    raise _explain(error) from None
            except (ValueError, RecursionError) as error:
                raise _explain(error) from None
            else:
                if end - self.position > MAX_ROW_CHARACTERS:
                    raise MalformedRow(TOO_LONG)
                self._advance(end)
                return row
