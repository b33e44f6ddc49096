"""The D2PO paper's diagnostics (its figures 1, 3, 4 and 6), from a model and its reference on a sample of pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from d2po_core.data.example import Example, Tokens
from d2po_core.data.records import count_records, read_records
from d2po_core.data.tokenizing import Tokenizing, report_rows
from d2po_core.engine.memory import free_bytes
from d2po_core.engine.ranks import local_device
from d2po_core.engine.scorer import last_logits
from d2po_core.errors import Interrupted, NonFiniteError
from d2po_core.host import Reporter
from d2po_core.models.loading import Model, load_skeleton, resolve_precision
from d2po_core.models.local import LocalModel
from d2po_core.models.sources import ModelSource
from d2po_core.objectives.losses import Update, example_loss
from d2po_core.specs import D2PO, DPO, AnalyzeSpec
from d2po_core.training.inputs import Inputs
from d2po_core.training.resolve import resolve_encoder, within_context

Values = NDArray[np.float64]
_POSITIONS_AT_ONCE = 128
_GAP_BINS = 10
_MARGIN_BINS = 30
_SHARE_FOR_WEIGHTS = 0.85


@dataclass(frozen=True)
class _Scored:
    """One response, token by token."""

    policy: Tensor
    reference: Tensor
    kl: Tensor


def analyze(spec: AnalyzeSpec, inputs: Inputs, scratch: Path, reporter: Reporter) -> tuple[AnalyzeSpec, dict[str, Any]]:
    """The resolved spec and the data. Both models are in memory, since the KL needs their whole distributions."""
    assert inputs.reference is not None
    device, objective, sources = local_device(), spec.objective or D2PO(), (inputs.model, inputs.reference)
    spec, encoder = resolve_encoder(spec, inputs, reporter)
    precision, max_length = _precision(spec, sources, device, reporter), within_context(inputs, spec.max_length)
    spec = spec.model_copy(update={"objective": objective, "precision": precision, "max_length": max_length})
    rows = count_records(inputs.records)
    drawn = set(np.random.default_rng(spec.seed).choice(rows, min(rows, spec.max_pairs), replace=False).tolist())
    tokenizing = Tokenizing(encoder, DPO(), max_length)
    sample = (record for ordinal, record in enumerate(read_records(inputs.records)) if ordinal in drawn)
    examples = [entry.example for entry in tokenizing.entries(sample)]
    report = tokenizing.conclude(len(examples), "dataset")
    report_rows(report, "dataset", reporter)

    reporter.progress("loading")
    models = [LocalModel(each, precision, scratch).load_plain() for each in sources]
    pairs: list[list[_Scored]] = []
    for example in examples:
        reporter.progress("scoring", len(pairs), len(examples))
        if reporter.stop_requested():
            raise Interrupted
        pairs.append([_score(models[0], models[1], example.prompt, response) for response in example.responses])
    margins = np.array([(rejected.reference.sum() - chosen.reference.sum()).item() for chosen, rejected in pairs])
    counts, edges = np.histogram(margins, _MARGIN_BINS)
    return spec, {
        "pairs": len(pairs),
        "data": report,
        "by_position": _by_position([response for pair in pairs for response in pair]),
        "reference_margin": {
            "mean": margins.mean(),
            "deviation": margins.std(),
            "edges": edges.tolist(),
            "counts": counts.tolist(),
        },
        "loss_by_length_gap": _loss_by_gap(objective, examples, pairs),
    }


def _precision(spec: AnalyzeSpec, sources: Sequence[ModelSource], device: torch.device, reporter: Reporter) -> str:
    """fp32 where it fits, since rounding can set two models further apart than training did."""
    weights = sum(load_skeleton(source).num_parameters() for source in sources)
    fits = weights * torch.float32.itemsize <= _SHARE_FOR_WEIGHTS * free_bytes(device)
    precision = "fp32" if spec.precision == "auto" and fits else resolve_precision(spec.precision, device)
    if precision == "bf16":
        reporter.event(
            "warning",
            "The models run in bf16, whose rounding alone can add 0.001 nats a token or more to the KL, and blurs the "
            "losses. To see smaller changes, analyse in fp32, on a device with room for both models.",
            code="rounding_noise",
        )
    return precision


@torch.no_grad()
def _score(model: Model, reference: Model, prompt: Tokens, response: Tokens) -> _Scored:
    tokens = torch.from_numpy(np.concatenate([prompt, response])).long().to(model.device)
    logits = [last_logits(each, tokens[None, :-1], len(response))[0] for each in (model, reference)]
    vocabulary = min(each.shape[1] for each in logits)  # one head may be padded further than the other
    parts = []
    for targets, *chunks in zip(*(t.split(_POSITIONS_AT_ONCE) for t in (tokens[len(prompt) :], *logits)), strict=True):
        own, other = (chunk.double().log_softmax(1)[:, :vocabulary] for chunk in chunks)
        picked = [logps.gather(1, targets[:, None])[:, 0] for logps in (own, other)]
        parts.append(torch.stack([*picked, (own.exp() * (own - other)).sum(1).clamp(min=0)]))
    values = torch.cat(parts, 1).cpu()
    if not values.isfinite().all():
        raise NonFiniteError("A model gives non-finite scores. Check its weights.", field="model")
    return _Scored(*values)


def _by_position(responses: list[_Scored]) -> dict[str, list[float]]:
    """Means over the responses that reach each position."""
    positions = np.concatenate([np.arange(len(response.kl)) for response in responses])
    counts = np.bincount(positions)

    def means(values: list[Tensor]) -> Any:
        return (np.bincount(positions, torch.cat(values).numpy()) / counts).tolist()

    return {
        "responses": counts.tolist(),
        "kl": means([response.kl for response in responses]),
        "probability": means([response.policy.exp() for response in responses]),
        "reference_probability": means([response.reference.exp() for response in responses]),
    }


def _loss_by_gap(d2po: D2PO, examples: list[Example], pairs: list[list[_Scored]]) -> list[dict[str, Any]]:
    """In bins of about equally many pairs, by how many tokens longer the chosen response is."""

    def losses(objective: D2PO | DPO) -> Values:
        sides = ([[each.policy for each in pair], [each.reference for each in pair]] for pair in pairs)
        scored = zip(examples, sides, strict=True)
        return np.array(
            [example_loss(objective, example, own, other, Update())[0].item() for example, (own, other) in scored]
        )

    plain = d2po.model_copy(update={"nll_weight": 0, "label_smoothing": 0})
    columns = {"dpo_loss": losses(DPO(beta=d2po.beta)), "d2po_loss": losses(plain)}
    gaps = np.array([example.lengths[0] - example.lengths[1] for example in examples])
    bins = np.searchsorted(np.quantile(gaps, np.linspace(0, 1, _GAP_BINS + 1)[1:-1]), gaps)
    return [
        {
            "pairs": int(members.sum()),
            "gap_from": int(gaps[members].min()),
            "gap_to": int(gaps[members].max()),
            "mean_gap": gaps[members].mean(),
            **{name: values[members].mean() for name, values in columns.items()},
        }
        for members in (bins == number for number in np.unique(bins))
    ]
