"""What a training job would do, worked out by the job's own code from a model's configuration and tokenizer alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from d2po_core.data.chat import ChatEncoder
from d2po_core.data.example import Tokens
from d2po_core.data.records import count_records
from d2po_core.diagnostics.shading import weighted
from d2po_core.engine.memory import PREFERRED_TOKENS, STATE_BYTES, activation_bytes
from d2po_core.host import Recorder
from d2po_core.models import adapters
from d2po_core.models.loading import load_skeleton, resolve_precision
from d2po_core.specs import TrainSpec
from d2po_core.specs.objectives import KTO, Objective, uses_reference
from d2po_core.training.assembly import bytes_a_weight
from d2po_core.training.data import PreparedData, RecordFile, prepare_data
from d2po_core.training.inputs import Inputs
from d2po_core.training.resolve import resolve_encoder, resolve_training, with_schedule, with_training
from d2po_core.training.schedule import Schedule

_LEAD_TOKENS = 8
"""Of the prompt, to spell a response's first token by. It is more than one character takes."""


@dataclass(frozen=True)
class Previewer:
    scratch: Path
    has_gpus: bool
    """Whether the job would be given any."""
    samples: int = 3
    max_rows: int = 2000
    recorder: Recorder = field(default_factory=Recorder)

    def run(self, spec: TrainSpec, inputs: Inputs) -> dict[str, Any]:
        precision: str = spec.training.precision
        if precision == "auto":
            precision = "bf16" if self.has_gpus else resolve_precision(precision, torch.device("cpu"))
        spec, encoder = resolve_encoder(resolve_training(spec, inputs, precision, self.recorder), inputs, self.recorder)
        rows, records = self._sample(inputs.records)
        validation = self._sample(inputs.validation_records)[1] if inputs.validation_records else None
        one_epoch = with_training(spec, max_steps=None)
        data = prepare_data(one_epoch, encoder, records, validation, self.scratch / "tokens", self.recorder)

        examined = math.ceil(rows / records.stride)
        schedule = Schedule(np.arange(round(len(data.schedule.examples) * rows / examined)), spec.training)
        spec = with_schedule(spec, schedule)
        return {
            "resolved_spec": spec.model_dump(mode="json"),
            "rows": rows,
            "rows_examined": examined,
            "data": data.report,
            "steps": schedule.steps,
            "tokens": _tokens(spec.objective, data, schedule),
            "memory": self._memory(spec, inputs, data),
            "warnings": [{"code": each["code"], "message": each["message"]} for each in self.recorder.events],
            "samples": list(islice(_samples(spec.objective, encoder, data, records), self.samples)),
        }

    def _sample(self, path: Path) -> tuple[int, RecordFile]:
        rows = count_records(path)
        return rows, RecordFile(path, stride=math.ceil(rows / self.max_rows))

    def _memory(self, spec: TrainSpec, inputs: Inputs, data: PreparedData) -> dict[str, Any]:
        training, device = spec.training, "cuda" if self.has_gpus else "cpu"
        devices = spec.resources.nodes * (spec.resources.gpus or 1)
        model = load_skeleton(inputs.model)
        parameters = model.num_parameters()
        weights = parameters * bytes_a_weight(training)
        if training.lora:
            adapters.add_adapter(model, training.lora, training.seed)
            weights += (model.num_parameters() - parameters) * (4 + STATE_BYTES)
        config = model.config.get_text_config()
        usual = max(PREFERRED_TOKENS[device], data.largest_example)
        on_device = 0 if training.offload_optimizer and self.has_gpus else int(weights / devices)
        return {
            "device": device,
            "devices": devices,
            "weights_bytes": on_device,
            "usual_bytes": on_device + usual * activation_bytes(config, training.precision, recompute=False),
            "least_bytes": on_device
            + data.largest_example * activation_bytes(config, training.precision, recompute=True),
        }


def _tokens(objective: Objective, data: PreparedData, schedule: Schedule) -> dict[str, int]:
    indices = data.schedule.examples.tolist()
    computed = np.mean([data.corpus.cut(index, data.training_needs).size for index in indices])
    uncut = np.mean([data.corpus[index].size for index in indices])
    baseline = np.mean([data.corpus[data.mismatched(i)].size for i in indices]) if isinstance(objective, KTO) else 0
    epochs, steps = divmod(schedule.steps, schedule.steps_an_epoch)
    seen = epochs * len(schedule.examples) + steps * schedule.batch_size
    return {
        "training": round((computed + baseline) * seen),
        "reference": round((computed + baseline) * len(schedule.visited())) * uses_reference(objective),
        "spared": round((uncut - computed) * seen),
    }


def _samples(
    objective: Objective, encoder: ChatEncoder, data: PreparedData, records: RecordFile
) -> Iterator[dict[str, Any]]:
    """The file's first rows that are trained on."""
    indices = {data.corpus.ordinals[index]: index for index in data.schedule.examples.tolist()}

    def spelled(tokens: Tokens, after: Sequence[int] = ()) -> list[dict[str, Any]]:
        texts = encoder.spell([*after, *tokens.tolist()])[len(after) :]
        return [{"id": token, "text": text} for token, text in zip(tokens.tolist(), texts, strict=True)]

    for ordinal, record in enumerate(records):
        if ordinal not in indices:
            continue
        example = data.corpus[indices[ordinal]]
        sides, lead = zip(example.ranks, example.responses, strict=True), example.prompt[-_LEAD_TOKENS:].tolist()
        responses = [{"rank": rank, "tokens": spelled(tokens, lead)} for rank, tokens in sides]
        yield weighted({"line": record.line, "prompt": spelled(example.prompt), "responses": responses}, objective)
