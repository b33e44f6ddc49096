"""Checks every row of an uploaded file and writes the usable ones as records."""

from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError

from d2po_core.data.layouts import to_record
from d2po_core.data.readers import MalformedRow, read_rows
from d2po_core.data.records import LINES_KEPT, SkippedRow, Tally
from d2po_core.errors import InvalidDatasetError

MAX_NESTING = 100


def check_dataset(upload: Path, records: Path) -> dict[str, Any]:
    """Return the layout and the counts. If the file cannot be used, the error's details hold them."""
    layouts: set[str] = set()
    problems: list[dict[str, Any]] = []
    skipped = Tally()
    usable = malformed = 0
    with records.open("wb") as output:
        for line, row in read_rows(upload):
            try:
                layout, encoded = _convert(row, line)
            except SkippedRow as reason:
                skipped.add(str(reason), line)
            except MalformedRow as problem:
                malformed += 1
                if len(problems) < LINES_KEPT:
                    problems.append({"line": line, "message": str(problem).encode(errors="replace").decode()})
            else:
                layouts.add(layout)
                output.write(encoded)
                usable += 1

    report = {
        "layout": "+".join(sorted(layouts)) or None,
        "rows": usable,
        "skipped": skipped.reasons,
        "malformed": malformed,
        "problems": problems,
    }
    if problems:
        others = f" ({malformed} rows are malformed)" if malformed > 1 else ""
        raise InvalidDatasetError(f"Line {problems[0]['line']}: {problems[0]['message']}{others}.", details=report)
    if not usable:
        raise InvalidDatasetError(f"No row can be trained on: {str(skipped) or 'the file has none'}.", details=report)
    return report


def _convert(row: Any, line: int) -> tuple[str, bytes]:
    if isinstance(row, MalformedRow):
        raise row
    layout, record = to_record(row, line)
    if _nests_deeper([record.tools, record.template_arguments, record.prompt, record.responses], MAX_NESTING):
        raise MalformedRow(f"the row nests too deeply: the limit is {MAX_NESTING} levels")
    try:
        return layout, record.as_line()
    except PydanticSerializationError:
        raise MalformedRow("the text is not valid Unicode; save the file as UTF-8") from None


def _nests_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_nests_deeper(each, levels - 1) for each in inner)
