"""A faster forward pass for peft's LoRA layers, which scale and add in three more passes over their output."""

from functools import partial
from typing import Any

from torch import Tensor, nn


def _forward(layer: Any, adapter: str, inputs: Tensor) -> Tensor:
    rows = inputs.flatten(0, -2)
    update = layer.lora_B[adapter](layer.lora_A[adapter](rows) * layer.scaling[adapter])
    output: Tensor = update.addmm_(rows, layer.base_layer.weight.T).unflatten(0, inputs.shape[:-1])
    return output


def fuse_adapters(model: nn.Module) -> None:
    """Covers plain LoRA on linear layers with no bias. Others, such as DoRA, keep peft's own code."""
    layer: Any
    for layer in model.modules():
        base = getattr(layer, "base_layer", None)
        if type(base) is nn.Linear and base.bias is None and not layer.lora_variant:
            [adapter] = layer.active_adapters
            layer.forward = partial(_forward, layer, adapter)
