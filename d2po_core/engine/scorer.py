"""The one function that scores responses, for the policy and the reference alike."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from d2po_core.data.example import Example
from d2po_core.engine.attention import IMPLEMENTATION, Kernel, PackedAttention
from d2po_core.engine.head import LogitShaping, score_targets, widened
from d2po_core.engine.masters import round_on_use
from d2po_core.engine.norms import set_fast_norms
from d2po_core.engine.packing import pack
from d2po_core.models.loading import Model

AttentionPath = Kernel | Literal["plain"]


def decoder_layers(model: Model) -> list[nn.Module]:
    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def last_logits(model: Model, tokens: Tensor, count: int) -> Tensor:
    """The model's own forward pass. (sequences, tokens) to (sequences, count, vocabulary)."""
    options = {"logits_to_keep": count} if "logits_to_keep" in inspect.signature(model.forward).parameters else {}
    logits: Tensor = model(input_ids=tokens, attention_mask=torch.ones_like(tokens), use_cache=False, **options).logits
    return logits[:, -count:]


class Scorer(nn.Module):
    """Maps examples to the log-probability of every response token, end to end in order.

    The head is part of this module's forward pass, so that sharding this module covers it.
    """

    def __init__(
        self, model: Model, path: AttentionPath, device: torch.device, rounding: torch.dtype | None = None
    ) -> None:
        """With `rounding`, the forward pass takes the trained weights in that precision."""
        super().__init__()
        self.model = model
        self.device = device
        self.rounding = rounding
        self.recompute = False
        self._plain_implementation = model.config._attn_implementation
        self._shaping = LogitShaping.of(model.config.get_text_config())
        self.use(path)
        layers = decoder_layers(model)
        if rounding:
            round_on_use([*layers, self], rounding)
        # transformers' own checkpointing works only in training mode, which would turn dropout on.
        for layer in layers:
            layer.forward = partial(self._recomputable, layer.forward)
        last: Any = getattr(layers[-1], "mlp", None) if layers else None
        if hasattr(last, "down_proj"):
            last.forward = partial(self._where_scored, last.forward)

    def use(self, path: AttentionPath) -> None:
        self.path = path
        set_fast_norms(self.model, path != "plain")
        self.model.set_attn_implementation(self._plain_implementation if path == "plain" else IMPLEMENTATION)

    def forward(self, examples: Sequence[Example]) -> Tensor:
        if self.path == "plain":
            return torch.cat([self._plain(example) for example in examples])
        row = pack(examples, self.device)
        self._scored_places = row.scored_index.unique()
        hidden = self.model.base_model(
            input_ids=row.tokens[None],
            position_ids=row.positions[None],
            use_cache=False,
            packed_attention=PackedAttention(row, self.path),
        ).last_hidden_state.squeeze(0)
        scored = hidden.index_select(0, row.scored_index)
        head = self.model.get_output_embeddings()
        return score_targets(head, self._shaping, scored, row.targets, recompute=self.recompute)

    def _plain(self, example: Example) -> Tensor:
        """Each response behind its own copy of the prompt. The padding is on the right, where nothing sees it."""
        width = max(example.lengths)
        rows = [np.pad(np.concatenate([example.prompt, each]), (0, width - len(each))) for each in example.responses]
        tokens = torch.from_numpy(np.stack(rows)).long().to(self.device)
        logits = widened(last_logits(self.model, tokens[:, :-1], width))
        scores = -cross_entropy(logits.flatten(0, 1), tokens[:, -width:].flatten(), reduction="none")
        return torch.cat([row[:length] for row, length in zip(scores.split(width), example.lengths, strict=True)])

    def _where_scored(self, feed_forward: Callable[[Tensor], Tensor], hidden: Tensor) -> Tensor:
        """No later layer attends to the last one's output, so only scored tokens need it."""
        if self.path == "plain":
            return feed_forward(hidden)
        needed = feed_forward(hidden.index_select(1, self._scored_places))
        return needed.new_zeros(hidden.shape).index_copy_(1, self._scored_places, needed)

    def _recomputable(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.recompute and torch.is_grad_enabled():
            return checkpoint(partial(function, **kwargs), *args, use_reentrant=False, preserve_rng_state=False)
        return function(*args, **kwargs)
