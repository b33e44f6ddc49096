"""Decides which attention path a model may use, by comparing each with the model's own forward pass."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig

from d2po_core.data.example import Example, as_tokens
from d2po_core.engine.attention import Kernel
from d2po_core.engine.scorer import AttentionPath, Scorer
from d2po_core.errors import is_out_of_memory
from d2po_core.models.loading import load_config, load_model, load_skeleton
from d2po_core.models.sources import ModelSource

FP32_TOLERANCE = 1e-3
"""Nats, for any one token."""
_BF16_ERROR_RATIO = 2.5
_LARGE_MODEL = 500_000_000
_LONG_PROBE = 256
_REDUCED_LAYERS = 4


@dataclass(frozen=True)
class Verdict:
    path: AttentionPath
    rejections: list[str]
    """Why each faster path was turned down."""


def choose_path(source: ModelSource, precision: str, longest: int, device: torch.device) -> Verdict:
    """`longest` is the longest prompt plus response that the job will score."""
    config = load_config(source)
    probes = _probes(config.get_text_config(), longest)
    if load_skeleton(source).num_parameters() > _LARGE_MODEL or probes[-1].size > _LONG_PROBE:
        _keep_first_layers(config.get_text_config())
    # In bf16 two correct paths differ by tenths of a nat, which would hide a wrong one.
    scorer = Scorer(load_model(source, torch.float32, config=config).to(device), "plain", device)
    exact = _scores(scorer, "plain", probes)
    if rejection := _compare(scorer, "blocks", probes, exact, FP32_TOLERANCE):
        return Verdict("plain", [rejection])
    if precision == "fp32":
        return Verdict("blocks", [])

    for parameter in scorer.parameters():
        parameter.data = parameter.data.bfloat16()
    own_error = (_scores(scorer, "plain", probes) - exact).abs().max().item()
    can_use_varlen = device.type == "cuda" and not getattr(config.get_text_config(), "attn_logit_softcapping", None)
    kernels: list[Kernel] = ["varlen", "blocks"] if can_use_varlen else ["blocks"]
    rejections: list[str] = []
    for kernel in kernels:
        if not (rejection := _compare(scorer, kernel, probes, exact, _BF16_ERROR_RATIO * own_error + FP32_TOLERANCE)):
            return Verdict(kernel, rejections)
        rejections.append(rejection)
    return Verdict("plain", rejections)


@torch.no_grad()
def _scores(scorer: Scorer, path: AttentionPath, probes: list[Example]) -> Tensor:
    scorer.use(path)
    scores: Tensor = scorer(probes)
    return scores


def _compare(scorer: Scorer, kernel: Kernel, probes: list[Example], exact: Tensor, tolerance: float) -> str | None:
    try:
        error = (_scores(scorer, kernel, probes) - exact).abs().max().item()
    except Exception as failure:  # a model that does not fit the packed interface can fail in any way
        if is_out_of_memory(failure):
            raise
        return f"{kernel} attention failed with {type(failure).__name__}: {failure!s:.200}"
    if error <= tolerance:
        return None
    return f"{kernel} attention is off by {error:.2g} nats, where {tolerance:.2g} is allowed"


def _probes(config: PreTrainedConfig, longest: int) -> list[Example]:
    """Two records with a shared opening. The second reaches past every length at which the model changes its ways."""
    limits = [getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size", "window_size")]
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        limits.append(rope.get("original_max_position_embeddings"))
    reach = max([limit for limit in limits if isinstance(limit, int) and limit < longest], default=0)
    length = min(max(reach + min(reach, 256), 24) + 8, max(longest, 16))
    random = np.random.default_rng(0)

    def draw(count: int) -> np.ndarray:
        return as_tokens(random.integers(config.vocab_size, size=count))

    opening = draw(3)
    return [Example(np.concatenate([opening, draw(prompt - 3)]), (draw(8), draw(5))) for prompt in (7, length - 8)]


def _keep_first_layers(config: PreTrainedConfig) -> None:
    """Reduce the model to its first layers, with at least one of each type."""
    types = list(getattr(config, "layer_types", None) or [])
    count = min(config.num_hidden_layers, max([_REDUCED_LAYERS, *(types.index(kind) + 1 for kind in types)]))
    for name, value in vars(config).items():
        if name.endswith("layer_types") and value:
            setattr(config, name, value[:count])
    config.num_hidden_layers = count
