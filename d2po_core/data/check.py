"""Checks every row of a dataset's files and writes the usable ones as records."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError

from d2po_core.data.candidates import Candidates
from d2po_core.data.faults import (
    LINES_KEPT,
    MAX_ROW_CHARACTERS,
    TOO_LONG,
    MalformedRow,
    SkippedRow,
    Tally,
    UnreadableRest,
)
from d2po_core.data.grouping import PromptGroups
from d2po_core.data.layouts import is_header, read_candidates
from d2po_core.data.readers import read_rows
from d2po_core.data.writer import RecordWriter
from d2po_core.errors import InvalidDatasetError
from d2po_core.specs import Reading

MAX_NESTING = 100
_TOO_DEEP = f"the row nests too deeply: the limit is {MAX_NESTING} levels"


def check_dataset(files: Iterable[Path], records: Path, reading: Reading = Reading()) -> dict[str, Any]:  # noqa: B008
    """Return the layout and the counts. If the files cannot be used, the error's details hold them."""
    with RecordWriter(records) as writer, closing(PromptGroups(records.with_suffix(".groups"))) as groups:
        check = _Check(writer)
        for line, row in _rows(files, reading, records.parent):
            with check.counting_faults(line):
                if isinstance(row, MalformedRow):
                    raise row
                candidates = read_candidates(row, reading)
                (groups.add if candidates.is_partial else check.write)(line, candidates)
        for line, candidates in groups:
            with check.counting_faults(line):
                check.write(line, candidates)
    return check.conclude(reading.skip_malformed)


def _rows(files: Iterable[Path], reading: Reading, scratch: Path) -> Iterator[tuple[int, Any]]:
    """Lines count on from one file to the next."""
    before = line = 0
    for path in files:
        for line, row in read_rows(path, partial(is_header, reading=reading), scratch):
            yield before + line, row
        before, line = before + line, 0


class _Check:
    def __init__(self, writer: RecordWriter) -> None:
        self.writer = writer
        self.layouts: set[str] = set()
        self.skipped = Tally()
        self.problems: list[dict[str, Any]] = []
        self.malformed = 0
        self.fatal: dict[str, Any] | None = None

    @contextmanager
    def counting_faults(self, line: int) -> Iterator[None]:
        try:
            yield
        except SkippedRow as reason:
            self.skipped.add(str(reason), line)
        except (MalformedRow, RecursionError) as error:
            message = str(error) if isinstance(error, MalformedRow) else _TOO_DEEP
            problem = {"line": line, "message": message.encode(errors="replace").decode()[:500]}
            self.malformed += 1
            self.problems += [problem] * (len(self.problems) < LINES_KEPT)
            self.fatal = self.fatal or (problem if isinstance(error, UnreadableRest) else None)

    def write(self, line: int, candidates: Candidates) -> None:
        self.layouts.add(candidates.layout)
        record = candidates.to_record(line)
        if _nests_deeper([record.tools, record.template_arguments, record.prompt, record.responses], MAX_NESTING):
            raise MalformedRow(_TOO_DEEP)
        try:
            stored = record.as_line()
        except PydanticSerializationError:
            raise MalformedRow("the text is not valid Unicode; save the file as UTF-8") from None
        if len(stored) > MAX_ROW_CHARACTERS and len(stored.decode()) > MAX_ROW_CHARACTERS:
            raise MalformedRow(TOO_LONG)
        self.writer.write(line, stored)

    def conclude(self, skip_malformed: bool) -> dict[str, Any]:
        report = self.writer.report() | {
            "layout": "+".join(sorted(self.layouts)) or None,
            "skipped": self.skipped.reasons,
            "malformed": self.malformed,
            "problems": self.problems,
        }
        if self.problems and (self.fatal or not skip_malformed or not len(self.writer)):
            first = (self.fatal if skip_malformed else None) or self.problems[0]
            others = f" ({self.malformed} rows are malformed)" if self.malformed > 1 else ""
            raise InvalidDatasetError(f"Line {first['line']}: {first['message']}{others}.", details=report)
        if not len(self.writer):
            reasons = str(self.skipped) or "the file has none"
            raise InvalidDatasetError(f"No row can be trained on: {reasons}.", details=report)
        return report


def _nests_deeper(value: Any, levels: int) -> bool:
    inner = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_nests_deeper(each, levels - 1) for each in inner if isinstance(each, dict | list))
