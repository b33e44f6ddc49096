"""Which runs have the same tokens and the same untrained model."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from d2po_core.specs import TrainSpec
from d2po_core.specs.objectives import KTO, SFT, uses_whole_lists


def tokens_identity(spec: TrainSpec) -> list[Any]:
    """What in a spec decides its tokens, beside the model and the data."""
    objective, training = spec.objective, spec.training
    kind = objective.name if isinstance(objective, KTO | SFT) else uses_whole_lists(objective)
    return [spec.text_format, spec.chat_template, training.max_length, training.max_response_length, kind]


def sharing_groups(specs: Sequence[TrainSpec]) -> list[list[int]]:
    """Of two or more runs each, by their places."""
    groups = defaultdict(list)
    for place, spec in enumerate(specs):
        named = [spec.model, spec.reference_model, spec.dataset, spec.validation_dataset]
        numerics = [spec.training.precision, spec.training.lora and spec.training.lora.quantize, spec.resources.pool]
        groups[json.dumps([named, numerics, tokens_identity(spec)])].append(place)
    return [group for group in groups.values() if len(group) > 1]
