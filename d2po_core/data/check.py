"""Checks every row of an uploaded file and writes the usable ones as records."""

from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError

from d2po_core.data.layouts import to_record
from d2po_core.data.readers import MalformedRow, read_rows
from d2po_core.data.records import LINES_KEPT, SkippedRow, Tally
from d2po_core.errors import InvalidDatasetError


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
    try:
        return layout, record.as_line()
    except PydanticSerializationError as error:
        if "surrogates" in str(error):
            raise MalformedRow("the text is not valid Unicode; save the file as UTF-8") from None
        raise MalformedRow("the row nests too deeply") from None
