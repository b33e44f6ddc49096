"""Chooses the token budget, and whether to recompute activations, from the memory that is free."""

from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import torch
from transformers import PreTrainedConfig

from d2po_core.engine.scorer import AttentionPath

# Enough to hide what each pass costs whatever its size, such as adding its gradients.
PREFERRED_TOKENS = {"cpu": 1024, "cuda": 16_384}
STATE_BYTES = 12
"""For each trained weight, beside the fp32 weight itself: its gradient and AdamW's two moments."""
_USABLE_SHARE = 0.8
_SMALLEST_BUDGET = 64
_CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Plan:
    """How updates are computed. A checkpoint stores it, so that a resumed job repeats the same arithmetic."""

    precision: str
    path: AttentionPath
    token_budget: int
    recompute: bool
    reductions: int = 0

    def smaller(self, largest_example: int) -> "Plan | None":
        """The next plan to try after running out of memory. No budget makes the largest example any smaller."""
        if self.token_budget > max(largest_example, _SMALLEST_BUDGET):
            budget = max(self.token_budget // 2, largest_example, _SMALLEST_BUDGET)
            return replace(self, token_budget=budget, reductions=self.reductions + 1)
        return None if self.recompute else replace(self, recompute=True, reductions=self.reductions + 1)


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    available = psutil.virtual_memory().available
    try:  # in a container, the machine's free memory is not ours
        limit = int((_CGROUP / "memory.max").read_text())
        held = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
    except (OSError, ValueError):
        return available
    return min(available, limit - int(held["anon"]))


def activation_bytes(config: PreTrainedConfig, precision: str, *, recompute: bool) -> int:
    """An estimate of what the backward pass keeps for one token."""
    width = config.hidden_size
    experts = getattr(config, "num_experts_per_tok", None) or 1
    inner = getattr(config, "moe_intermediate_size", None) or getattr(config, "intermediate_size", None) or 4 * width
    size = 4 if precision == "fp32" else 2
    layer = (12 * width + 4 * inner * experts) * size
    if recompute:
        return int(config.num_hidden_layers * width * size + 2 * layer)
    return int(config.num_hidden_layers * layer + 4 * config.vocab_size)


def plan_memory(
    config: PreTrainedConfig, precision: str, path: AttentionPath, largest_example: int, room: int, device: torch.device
) -> Plan:
    """`room` is the bytes left beside weights, gradients and optimiser state."""

    def tokens_that_fit(recompute: bool) -> int:
        return int(room * _USABLE_SHARE) // activation_bytes(config, precision, recompute=recompute)

    recompute = tokens_that_fit(False) < largest_example
    budget = max(_SMALLEST_BUDGET, min(PREFERRED_TOKENS[device.type], tokens_that_fit(recompute)))
    return Plan(precision, path, budget, recompute)
