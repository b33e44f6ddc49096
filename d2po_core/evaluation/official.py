"""What the public benchmarks share. Each loads its files before it generates, so that a missing one costs nothing."""

from collections.abc import Mapping

from d2po_core.data.records import Message, Record
from d2po_core.errors import InvalidFileError
from d2po_core.evaluation.sitting import Sitting
from d2po_core.scoring import assets
from d2po_core.specs.evaluation import Judged

GPT4_TURBO = ("gpt-4-1106-preview",)


def asking(*turns: Message) -> Record:
    return Record(line=0, prompt=list(turns), responses=[])


def check_decoding(sitting: Sitting, spec: Judged) -> None:
    for name, field in type(spec).model_fields.items():
        if name in ("max_new_tokens", "temperature"):
            sitting.departs(getattr(spec, name) != field.default, f"its {name} is not {field.default}")


def entry_of(by_id: Mapping[str, list[str]], question: str, asset: assets.Asset) -> list[str]:
    if question not in by_id:
        raise InvalidFileError(f"{asset.benchmark}'s {asset.name} has no answer to question {question}.")
    return by_id[question]
