"""What a spec's names stand for."""

from dataclasses import dataclass
from pathlib import Path

from d2po_core.models.sources import ModelSource


@dataclass(frozen=True)
class Inputs:
    model: ModelSource
    records: Path
    validation_records: Path | None = None
    reference: ModelSource | None = None
    chat_template: str | None = None
