"""Datasets and chat templates."""

from datetime import datetime
from typing import Any, Literal

from pydantic import ConfigDict, Field

from d2po_core.specs import Reading
from d2po_core.specs.base import Identifier
from d2po_store.views.base import View


class RowProblem(View):
    line: int
    message: str


class RowCount(View):
    count: int
    lines: list[int] = Field(description="The first 20.")


class Dataset(View):
    id: str
    name: str
    status: Literal["validating", "ready", "invalid"]
    size_bytes: int | None
    sha256: str | None = Field(description="Of the file, or of an import's files end to end. Null for a mix.")
    created_at: datetime
    reading: Reading | None = Field(None, description="The options of an upload.")
    content_hash: str | None = Field(None, description="Of the rows as understood, whatever their format or layout.")
    source: dict[str, Any] | None = Field(None, description="Of an import or a mix. A hub revision is a commit.")
    layout: str | None = None
    rows: int | None = Field(None, description="Rows that can be trained on.")
    skipped: dict[str, RowCount] = Field({}, description="Well-formed rows that cannot be trained on, by reason.")
    duplicates: RowCount | None = Field(None, description="Rows that repeat an earlier one. They are kept.")
    malformed: int = 0
    problems: list[RowProblem] = Field([], description="The first 20 malformed rows.")
    error: str | None = Field(None, description="Why the dataset is invalid.")


class ChatTemplate(View):
    model_config = ConfigDict(extra="forbid")

    name: Identifier
    template: str = Field(min_length=1, pattern=r"^[^\x00]*$")
