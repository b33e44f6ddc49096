"""Trained weights are held in fp32, and rounded to the precision of the forward pass as they are used."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


def as_master(weight: Tensor, dtype: torch.dtype, device: torch.device | None = None) -> None:
    """A frozen weight takes no updates that rounding could lose."""
    weight.data = weight.data.to(device, torch.float32 if weight.requires_grad else dtype)


def round_on_use(modules: Sequence[nn.Module], dtype: torch.dtype) -> None:
    """What FSDP2 does on one rank, without its copies. Each module takes the weights that no earlier one holds."""
    taken: set[nn.Module] = set()
    for module in modules:
        owners = [owner for owner in module.modules() if owner not in taken]
        taken.update(owners)
        module.forward = partial(_with_rounded_weights, owners, dtype, module.forward)


def _with_rounded_weights(
    owners: list[nn.Module], dtype: torch.dtype, forward: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    places: list[tuple[dict[str, Any], str, Tensor]] = [
        (owner._parameters, name, weight)
        for owner in owners
        for name, weight in owner._parameters.items()
        if weight is not None and weight.requires_grad
    ]
    rounded = {weight: weight.to(dtype) for weight in dict.fromkeys(weight for *_, weight in places)}  # ties hold
    for slots, name, weight in places:
        slots[name] = rounded[weight]
    try:
        return forward(*args, **kwargs)
    finally:
        for slots, name, weight in places:
            slots[name] = weight
