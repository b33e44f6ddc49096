"""Fills in the settings that depend on the model and the data."""

from typing import Any, TypeVar

from d2po_core.data.chat import ChatEncoder
from d2po_core.data.records import undecided_records
from d2po_core.data.tokenizing import looks_raw
from d2po_core.errors import InvalidSpecError
from d2po_core.host import Reporter
from d2po_core.models import adapters
from d2po_core.models.loading import context_length, load_config, load_encoder
from d2po_core.specs import ModelJob, TrainSpec
from d2po_core.specs.objectives import SFT
from d2po_core.training.inputs import Inputs
from d2po_core.training.schedule import Schedule

Job = TypeVar("Job", bound=ModelJob)


def within_context(inputs: Inputs, max_length: int) -> int:
    contexts = [context_length(load_config(source)) for source in (inputs.model, inputs.reference) if source]
    return min(length for length in (max_length, *contexts) if length)


def resolve_encoder(spec: Job, inputs: Inputs, reporter: Reporter) -> tuple[Job, ChatEncoder]:
    encoder = load_encoder(inputs.model, inputs.chat_template)
    if inputs.reference and load_encoder(inputs.reference).tokenizer.get_vocab() != encoder.tokenizer.get_vocab():
        raise InvalidSpecError(
            f"{inputs.reference.name} has another vocabulary than the model.", field="reference_model"
        )
    raw: bool | None = spec.text_format == "raw"
    if spec.text_format == "auto":
        raw = looks_raw(undecided_records(inputs.records), encoder)
        if raw is not None and encoder.tokenizer.chat_template:
            reading, other = ("raw text, with no chat template", "chat") if raw else ("chat turns", "raw")
            reporter.event(
                "warning",
                f"Rows of plain strings can be chat turns or raw text. These look like {reading}, and are read so. "
                f"If that is wrong, set text_format to '{other}'.",
                code="text_format_inferred",
            )
    encoder.plain_is_raw = bool(raw)
    return spec.model_copy(update={"text_format": "raw" if raw else "chat"}), encoder


def resolve_training(spec: TrainSpec, inputs: Inputs, precision: str, reporter: Reporter) -> TrainSpec:
    training = spec.training
    if (max_length := within_context(inputs, training.max_length)) < training.max_length:
        message = f"training.max_length was lowered to the model's context of {max_length} tokens."
        reporter.event("warning", message, code="max_length_lowered")
    rates = (2e-5, 2e-4) if isinstance(spec.objective, SFT) else (5e-7, 5e-6)
    return with_training(
        spec,
        precision=precision,
        export_precision=training.export_precision or ("fp32" if training.lora else precision),
        max_length=max_length,
        learning_rate=training.learning_rate or rates[training.lora is not None],
        lora=training.lora and adapters.resolve_lora(training.lora, inputs.model),
    )


def with_schedule(spec: TrainSpec, schedule: Schedule) -> TrainSpec:
    return with_training(spec, batch_size=schedule.batch_size, validate_every=schedule.validate_every)


def with_training(spec: TrainSpec, **changes: Any) -> TrainSpec:
    return spec.model_copy(update={"training": spec.training.model_copy(update=changes)})
