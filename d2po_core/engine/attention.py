"""Attention over a packed row, registered with transformers so that any model that uses its interface can run it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from d2po_core.engine.packing import PackedRow
from d2po_core.engine.products import ProductAttention

Kernel = Literal["varlen", "blocks"]
IMPLEMENTATION = "d2po_packed"
# Small blocks skip most of the masked half of the scores; a GPU needs large ones to stay busy.
_BLOCK_QUERIES = {"cpu": 128, "cuda": 1024}


@dataclass(frozen=True)
class _Block:
    queries: int
    keys: slice
    """Into the row's `key_index`. The last key is the last query's own."""
    parts: int
    """Batch entries over which the queries are spread."""


class _BlockViews(torch.autograd.Function):
    """Each block's keys or values, as (parts, heads, keys, size). Autograd would make a whole gradient for each."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, blocks: list[_Block]) -> tuple[Tensor, ...]:
        context.blocks, context.shape = blocks, tensor.shape
        return tuple(tensor[block.keys].transpose(0, 1).expand(block.parts, -1, -1, -1) for block in blocks)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        total = gradients[0].new_zeros(context.shape)
        for block, gradient in zip(context.blocks, gradients, strict=True):
            for part in gradient:
                total[block.keys].add_(part.transpose(0, 1))
        return total, None


def attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float, softcap: float | None, *, fused: bool = True
) -> Tensor:
    """The heads that share a key become rows of one product, which suits every kernel and copies no keys.

    `query` is (tokens, heads, size), spread evenly over the parts of `key`, which is (parts, key heads, keys, size).
    """
    parts, key_heads, _, size = key.shape
    group = query.shape[1] // key_heads
    query = query.reshape(parts, -1, key_heads, group, size).transpose(1, 2).flatten(2, 3)
    if fused and not softcap:
        output = scaled_dot_product_attention(query, key, value, mask, scale=scale)
    else:
        output = ProductAttention.apply(query, key, value, mask, scale, softcap)
    return torch.unflatten(output, 2, (-1, group)).transpose(1, 2).flatten(0, 1)


def _is_fused(query: Tensor) -> bool:
    """On the CPU, the fused kernel is no faster in bf16 than in fp32, and products are.

    Every block takes the same way. They round differently, and a token's score must not depend on its packing.
    """
    return not (query.is_cpu and query.dtype == torch.bfloat16)


class PackedAttention:
    """One row's layout, and what its layers can share. The model hands it down to each of them."""

    def __init__(self, row: PackedRow, kernel: Kernel) -> None:
        self.row = row
        self.kernel = kernel
        self._block_queries = _BLOCK_QUERIES[row.tokens.device.type]
        self._masks: dict[tuple[int | None, ...], Tensor] = {}

    @cached_property
    def _bounds(self) -> list[Tensor]:
        return [
            torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=self.row.tokens.device)
            for lengths in (self.row.query_lengths, self.row.key_lengths)
        ]

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None, softcap: float | None
    ) -> Tensor:
        """Inputs and output are (tokens, heads, head size)."""
        key, value = key.index_select(0, self.row.key_index), value.index_select(0, self.row.key_index)
        if self.kernel == "varlen":
            return self._varlen(query, key, value, scale, window)
        # The fused backward pass on a CPU runs one task a batch entry and key head; an even count keeps all cores busy.
        halve = query.is_cpu and key.shape[1] % 2 == 1 and _is_fused(query)
        blocks = list(self._blocks(window, halve=halve))
        queries = query.split([block.queries for block in blocks])
        pieces = zip(queries, _BlockViews.apply(key, blocks), _BlockViews.apply(value, blocks), strict=True)
        return torch.cat([self._attend(*piece, scale, window, softcap) for piece in pieces]).flatten(1, 2)

    def _varlen(self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Tensor:
        from torch.nn.attention.varlen import varlen_attn

        key, value = (tensor.repeat_interleave(query.shape[1] // key.shape[1], 1) for tensor in (key, value))
        longest = max(self.row.query_lengths), max(self.row.key_lengths)
        reach = (window - 1 if window else -1, 0)
        output = varlen_attn(
            query, key, value, self._bounds[0], self._bounds[1], *longest, scale=scale, window_size=reach
        )
        assert isinstance(output, Tensor)
        return output

    def _blocks(self, window: int | None, *, halve: bool) -> Iterator[_Block]:
        start = 0
        for queries, keys in zip(self.row.query_lengths, self.row.key_lengths, strict=True):
            end = start + keys - queries
            whole, rest = divmod(queries, self._block_queries)
            for size in filter(None, [rest, *[self._block_queries] * whole]):  # the odd size first, on the fewest keys
                seen = slice(max(start, end - window + 1) if window else start, end + size)
                yield _Block(size, seen, parts=2 if halve and size % 2 == 0 else 1)
                end += size
            start += keys

    def _attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None, softcap: float | None
    ) -> Tensor:
        mask = self._mask(query, query.shape[1] // key.shape[1], key.shape[2], window)
        return attend(query, key, value, mask.unflatten(0, (len(key), 1, -1)), scale, softcap, fused=_is_fused(query))

    def _mask(self, query: Tensor, group: int, keys: int, window: int | None) -> Tensor:
        """The mask of a whole block is the right-hand end of one made for the longest sequence."""
        width = max(self.row.key_lengths) if len(query) == self._block_queries else keys
        shape = (len(query), group, width, window)
        if shape not in self._masks:
            places = torch.arange(width, device=query.device)
            distance = places[width - len(query) :].repeat_interleave(group)[:, None] - places
            hidden = (distance < 0) | (distance >= (window or width))
            self._masks[shape] = query.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        mask = self._masks[shape][:, -keys:]
        return mask.contiguous() if mask.is_cuda else mask  # CUDA's kernels want an aligned start


def _packed_attention(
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


AttentionInterface.register(IMPLEMENTATION, _packed_attention)
