"""A faster RMS norm. Autograd's version of the usual six operations passes over memory more, and keeps more."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import rms_norm

from d2po_core.engine.head import widened


class _RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        wide = widened(inputs)
        inverse = (
            torch.linalg.vector_norm(wide, dim=-1, keepdim=True).square_().div_(len(weight)).add_(epsilon).rsqrt_()
        )
        context.save_for_backward(inputs, weight, inverse)
        normed: Tensor = (wide * inverse).to(inputs.dtype).mul_(weight)
        return normed

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        inputs, weight, inverse = context.saved_tensors
        gradient, wide, wide_weight = (widened(tensor).contiguous() for tensor in (gradient, inputs, weight))
        wanted = [True, context.needs_input_grad[1], False]
        # A layer norm with a mean of zero has this gradient, but for the term that centring takes away.
        to_inputs, to_weight, _ = torch.ops.aten.native_layer_norm_backward(
            gradient, wide, weight.shape, torch.zeros_like(inverse), inverse.contiguous(), wide_weight, None, wanted
        )
        to_inputs += (gradient @ wide_weight)[..., None] * inverse / len(weight)
        return to_inputs, to_weight, None


def _forward(norm: Any, inputs: Tensor) -> Tensor:
    if inputs.is_cuda:  # only there does PyTorch have a fused kernel
        return rms_norm(inputs, norm.weight.shape, norm.weight, norm.variance_epsilon)
    normed: Tensor = _RMSNorm.apply(inputs, norm.weight, norm.variance_epsilon)
    return normed


def set_fast_norms(model: nn.Module, enabled: bool) -> None:
    """Covers the norms written like Llama's. The start-up check rejects a model whose norms only look alike."""
    for module in model.modules():
        if type(module).__name__.endswith("RMSNorm") and hasattr(module, "variance_epsilon"):
            module.forward = partial(_forward if enabled else type(module).forward, module)
