"""Attention as plain matrix products, where PyTorch's fused kernel is slower or cannot cap the scores."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def _shares(query: Tensor, key: Tensor, mask: Tensor, scale: float, cap: float | None) -> tuple[Tensor, Tensor | None]:
    """Each key's share of a query's attention and, under a cap, the scores as fractions of it."""
    scores = query @ key.mT
    if not cap:
        return torch.add(mask, scores, alpha=scale, out=scores).softmax(-1), None
    fractions = scores.mul_(scale / cap).tanh_()
    return torch.add(mask, fractions, alpha=cap).softmax(-1), fractions


class ProductAttention(torch.autograd.Function):
    """The backward pass computes the shares again. Kept, they would grow with the square of a sequence's length."""

    @staticmethod
    def forward(
        context: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float, cap: float | None
    ) -> Tensor:
        context.save_for_backward(query, key, value, mask)
        context.scale, context.cap = scale, cap
        return _shares(query, key, mask, scale, cap)[0] @ value

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, mask = context.saved_tensors
        shares, fractions = _shares(query, key, mask, context.scale, context.cap)
        to_scores = torch.ops.aten._softmax_backward_data(gradient @ value.mT, shares, -1, shares.dtype)
        if fractions is not None:
            to_scores = torch.ops.aten.tanh_backward(to_scores, fractions)
        to_query = (to_scores @ key).mul_(context.scale)
        return to_query, to_scores.mT @ (query * context.scale), shares.mT @ gradient, None, None, None
