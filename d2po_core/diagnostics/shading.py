"""Each token of a previewed row with its weight. It needs no tokenizer, so another γ can be shown at once."""

from typing import Any

from d2po_core.data.example import Example, Tokens, as_tokens
from d2po_core.objectives.weights import Weights, needed_lengths, token_weights
from d2po_core.specs.objectives import Objective, SamPO


def weighted(sample: dict[str, Any], objective: Objective) -> dict[str, Any]:
    def ids(tokens: list[dict[str, Any]]) -> Tokens:
        return as_tokens([token["id"] for token in tokens])

    given = sample["responses"]
    example = Example(
        ids(sample["prompt"]), tuple(ids(each["tokens"]) for each in given), tuple(each["rank"] for each in given)
    )
    parts = zip(given, _shown_weights(objective, example), needed_lengths(objective, example), strict=True)
    responses = [
        each
        | {"tokens": [token | {"weight": weights[t], "computed": t < needed} for t, token in enumerate(each["tokens"])]}
        for each, weights, needed in parts
    ]
    return sample | {"responses": responses}


def _shown_weights(objective: Objective, example: Example) -> list[Weights]:
    """For SamPO, each token's chance of being drawn."""
    weights = token_weights(objective, example)
    return [each * min(example.lengths) / len(each) for each in weights] if isinstance(objective, SamPO) else weights
