"""The output head and its log-softmax as one operation, a slice of the vocabulary at a time."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear
from transformers import PreTrainedConfig

# On a CPU a slice should stay in the cache; on a GPU it should be large enough to hide the launches.
_LOGITS_AT_ONCE = {"cpu": 2**21, "cuda": 2**27}


def widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


@dataclass(frozen=True)
class LogitShaping:
    """What the model does to its logits after the head."""

    scale: float
    cap: float | None

    @classmethod
    def of(cls, config: PreTrainedConfig) -> "LogitShaping":
        scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        return cls(scale, getattr(config, "final_logit_softcapping", None))

    def apply(self, logits: Tensor) -> Tensor:
        if self.scale != 1:
            logits.mul_(self.scale)
        return widened(logits.div_(self.cap).tanh_().mul_(self.cap) if self.cap else logits)


def _slices(hidden: Tensor, vocabulary: int) -> list[slice]:
    width = max(256, _LOGITS_AT_ONCE[hidden.device.type] // len(hidden) // 64 * 64)
    return [slice(start, min(start + width, vocabulary)) for start in range(0, vocabulary, width)]


def _logits(hidden: Tensor, weight: Tensor, bias: Tensor | None, part: slice, shaping: LogitShaping) -> Tensor:
    return shaping.apply(linear(hidden, weight[part], None if bias is None else bias[part]))


def _locate(targets: Tensor, part: slice) -> tuple[Tensor, Tensor]:
    """Each target's column in the slice, and whether it lies there at all. Both (tokens, 1)."""
    offsets = targets[:, None] - part.start
    columns = offsets.clamp(0, part.stop - part.start - 1)
    return columns, columns == offsets


class _Head(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        shaping: LogitShaping,
        keep: bool,
    ) -> Tensor:
        chosen, totals, kept = [], [], []
        for part in _slices(hidden, len(weight)):
            logits = _logits(hidden, weight, bias, part, shaping)
            columns, inside = _locate(targets, part)
            chosen.append(logits.gather(1, columns).where(inside, 0))
            totals.append(logits.logsumexp(1, keepdim=True))
            if keep:
                kept.append(logits)
        total = torch.cat(totals, 1).logsumexp(1, keepdim=True)
        context.save_for_backward(hidden, weight, bias, targets, total, *kept)
        context.shaping = shaping
        return torch.cat(chosen, 1).sum(1) - total.squeeze(1)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, bias, targets, total, *kept = context.saved_tensors
        shaping: LogitShaping = context.shaping
        gradient = gradient[:, None] * shaping.scale
        to_hidden = widened(torch.zeros_like(hidden))
        to_weight = torch.empty_like(weight) if context.needs_input_grad[1] else None
        to_bias = torch.empty_like(bias) if context.needs_input_grad[2] else None
        for number, part in enumerate(_slices(hidden, len(weight))):
            logits = kept[number] if kept else _logits(hidden, weight, bias, part, shaping)
            slope = 1 - (logits / shaping.cap).square_() if shaping.cap else None
            columns, inside = _locate(targets, part)
            # The gradient of a log-probability by the logits is one-hot minus softmax.
            to_logits = logits.sub_(total).exp_().mul_(-gradient).scatter_add_(1, columns, gradient * inside)
            to_logits = (to_logits if slope is None else to_logits.mul_(slope)).to(hidden.dtype)
            to_hidden += to_logits @ weight[part]
            if to_weight is not None:
                torch.mm(to_logits.T, hidden, out=to_weight[part])
            if to_bias is not None:
                to_bias[part] = to_logits.sum(0)
        return to_hidden.to(hidden.dtype), to_weight, to_bias, None, None, None


def score_targets(
    head: nn.Linear, shaping: LogitShaping, hidden: Tensor, targets: Tensor, *, recompute: bool
) -> Tensor:
    """The log-probability of each target. With `recompute`, no more than one slice of logits ever exists."""
    keep = torch.is_grad_enabled() and not recompute
    scores: Tensor = _Head.apply(hidden, head.weight, head.bias, targets, shaping, keep)
    return scores
