"""Attention over a packed row, registered with transformers so that any model that uses its interface can run it."""

from itertools import accumulate
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from d2po_core.engine.packing import PackedRow

Kernel = Literal["varlen", "blocks"]
IMPLEMENTATION = "d2po_packed"
# Small blocks skip most of the masked half of the scores; a GPU needs large ones to stay busy.
_BLOCK_QUERIES = {"cpu": 128, "cuda": 2048}


class PackedAttention:
    """One row's layout, and what its layers can share. The model hands it down to each of them."""

    def __init__(self, row: PackedRow, kernel: Kernel) -> None:
        self.row = row
        self.kernel = kernel
        self._masks: dict[tuple[int, int, int | None], Tensor] = {}
        if kernel == "varlen":
            self._bounds = [
                torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=row.tokens.device)
                for lengths in (row.query_lengths, row.key_lengths)
            ]

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None, softcap: float | None
    ) -> Tensor:
        """Inputs and output are (tokens, heads, head size)."""
        key, value = key.index_select(0, self.row.key_index), value.index_select(0, self.row.key_index)
        if self.kernel == "varlen":
            return self._varlen(query, key, value, scale, window)
        outputs = []
        lengths = self.row.key_lengths
        segments = zip(query.split(self.row.query_lengths), key.split(lengths), value.split(lengths), strict=True)
        for queries, keys, values in segments:
            end = len(keys) - len(queries)
            for block in queries.tensor_split(-(-len(queries) // _BLOCK_QUERIES[query.device.type])):
                seen = slice(max(0, end - window + 1) if window else 0, end + len(block))
                outputs.append(self._block(block, keys[seen], values[seen], scale, window, softcap))
                end += len(block)
        return torch.cat(outputs)

    def _varlen(self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Tensor:
        from torch.nn.attention.varlen import varlen_attn

        longest = max(self.row.query_lengths), max(self.row.key_lengths)
        reach = (window - 1 if window else -1, 0)
        output = varlen_attn(
            query, key, value, *self._bounds, *longest, scale=scale, window_size=reach, enable_gqa=True
        )
        assert isinstance(output, Tensor)
        return output

    def _block(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None, softcap: float | None
    ) -> Tensor:
        mask = self._mask(query, len(key), window)
        query, key, value = (tensor.transpose(0, 1)[None] for tensor in (query, key, value))
        if softcap or query.is_cuda:  # CUDA's masked kernel does not take grouped heads either
            key, value = (tensor.repeat_interleave(query.shape[1] // key.shape[1], 1) for tensor in (key, value))
        if softcap:
            scores = torch.tanh(query @ key.mT * (scale / softcap)) * softcap + mask
            output = scores.softmax(-1, dtype=torch.promote_types(scores.dtype, torch.float32)).to(value.dtype) @ value
        else:
            output = scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=not query.is_cuda)
        return output[0].transpose(0, 1)

    def _mask(self, query: Tensor, keys: int, window: int | None) -> Tensor:
        shape = (len(query), keys, window)
        if shape not in self._masks:
            places = torch.arange(keys, device=query.device)
            distance = places[keys - len(query) :, None] - places
            hidden = (distance < 0) | (distance >= (window or keys))
            self._masks[shape] = query.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return self._masks[shape]


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    packed_attention: PackedAttention,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    query, key, value = (tensor.squeeze(0).transpose(0, 1) for tensor in (query, key, value))
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    return packed_attention(query, key, value, scale, sliding_window, softcap)[None], None


AttentionInterface.register(IMPLEMENTATION, _attend)
