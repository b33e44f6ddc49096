"""Reads CSV as spreadsheets and pandas write it. The header is the first line whose names make up a layout."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, TextIO

from d2po_core.data.faults import MAX_ROW_CHARACTERS, TOO_LONG, MalformedRow, UnreadableRest
from d2po_core.data.values import column_name, parsed

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_LONGEST_HEADER = 2**16
_MESSAGES = re.compile(r"""\s*(\[\s*)?\{\s*(['"])(role|from|messages)\2\s*:|\s*\[\s*\{\s*(['"])(content|value)\4\s*:""")
csv.field_size_limit(MAX_ROW_CHARACTERS)


def read_csv(text: TextIO, is_header: Callable[[list[str]], bool]) -> Iterator[tuple[int, Any]]:
    lines = iter(lambda: text.readline(MAX_ROW_CHARACTERS + 1), "")
    opening: list[str] = []
    for line in islice(lines, _HEADER_WITHIN_LINES):
        opening.append(line)
        for delimiter in _DELIMITERS:
            header = next(csv.reader([line[:_LONGEST_HEADER]], delimiter=delimiter, skipinitialspace=True), [])
            if is_header(header):
                yield from _rows(line, lines, len(opening), header, delimiter)
                return
    number, first = next(((number, line) for number, line in enumerate(opening, start=1) if line.strip()), (1, ""))
    yield (
        number,
        UnreadableRest(
            f"the file is not JSON, and no CSV header has known columns; it starts with {first.strip()!r:.120}. "
            "Name the columns prompt, chosen and rejected, or map them with `fields`"
        ),
    )


def _rows(
    header_text: str, lines: Iterator[str], header_line: int, header: list[str], delimiter: str
) -> Iterator[tuple[int, Any]]:
    names = list(map(column_name, header))
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        yield header_line, UnreadableRest(f"the header has the column '{twice[0]}' twice; rename one")
        return
    first = list(islice(lines, 1))
    # A space that opens a response is text, unless the whole file is typed as `a, b, c`.
    spaced = all(line.count(f"{delimiter} ") >= len(header) - 1 for line in (header_text, *first))
    reader = csv.reader(_bounded(chain(first, lines)), delimiter=delimiter, skipinitialspace=spaced, strict=True)
    line = header_line + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and [cell.strip() for cell in cells] != [name.strip() for name in header]:
                yield line, _row(names, cells, delimiter)
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        yield line, UnreadableRest(f"not valid CSV ({error}); a quote inside a quoted cell must be doubled")


def _bounded(lines: Iterator[str]) -> Iterator[str]:
    for line in lines:
        if len(line) > MAX_ROW_CHARACTERS:
            raise csv.Error(TOO_LONG)
        yield line


def _row(names: list[str], cells: list[str], delimiter: str) -> dict[str, Any] | MalformedRow:
    named = max(place for place, name in enumerate(names, start=1) if name)
    if any(map(str.strip, cells[named:])):
        return MalformedRow(f"the row has more cells than the header's {named}; quote text that holds {delimiter!r}")
    row = {name: cell for name, cell in zip(names, cells, strict=False) if name}
    for name, cell in row.items():
        if _MESSAGES.match(cell):
            with suppress(MalformedRow):
                row[name] = parsed(cell, name, (list, dict))
            if isinstance(row[name], str):
                return MalformedRow(f"'{name}' starts like a list of messages but is not valid JSON")
    return row
