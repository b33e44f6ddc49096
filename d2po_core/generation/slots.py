"""The keys and values of the sequences that are being written, one sequence a slot."""

from collections.abc import Iterator
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import pad

from d2po_core.engine.attention import attend

_GROWTH = 256
# One more attention call costs about as much as reading this many keys.
_KEYS_A_CALL = {"cpu": 600, "cuda": 20_000}


class SlotAttention:
    """Stands where `PackedAttention` does in training. Each layer calls it once a pass, in order.

    The slots in use are always the first ones, so that a pass reads views of the cache and copies nothing.
    """

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._layers: list[Tensor] = []
        """Each (2, slots, key heads, capacity, head size)."""

    def begin(self, first_slot: int, positions: Tensor, lengths: list[int]) -> None:
        """For the slots from `first_slot` on: their new tokens' positions, and their lengths with those tokens."""
        self._active = slice(first_slot, first_slot + len(lengths))
        self._rows = torch.arange(len(lengths), device=positions.device)[:, None]
        self._positions, self._longest, self._layer = positions, max(lengths), 0
        self._groups = list(_groups(lengths, _KEYS_A_CALL[positions.device.type]))
        self._masks: dict[tuple[int, int | None], list[Tensor]] = {}

    def move(self, source: int, target: int, length: int) -> None:
        for cache in self._layers:
            cache[:, target, :, :length] = cache[:, source, :, :length]

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None, softcap: float | None
    ) -> Tensor:
        """Inputs and output are (tokens, heads, head size)."""
        keys, values = self._cache(key)[:, self._active]
        for cache, new in ((keys, key), (values, value)):
            cache[self._rows, :, self._positions] = new.unflatten(0, self._positions.shape)
        if (shape := (query.shape[1] // key.shape[1], window)) not in self._masks:
            self._masks[shape] = [self._mask(query, rows, length, *shape) for rows, length in self._groups]
        queries = torch.unflatten(query, 0, self._positions.shape)
        outputs = [
            attend(queries[rows].flatten(0, 1), keys[rows, :, :length], values[rows, :, :length], mask, scale, softcap)
            for (rows, length), mask in zip(self._groups, self._masks[shape], strict=True)
        ]
        return torch.cat(outputs).flatten(1, 2)

    def _cache(self, key: Tensor) -> Tensor:
        if self._layer == len(self._layers):
            self._layers.append(key.new_zeros(2, self._slots, key.shape[1], 0, key.shape[2]))
        cache = self._layers[self._layer]
        if (short := self._longest - cache.shape[3]) > 0:
            cache = self._layers[self._layer] = pad(cache, (0, 0, 0, short + _GROWTH))
        self._layer += 1
        return cache

    def _mask(self, query: Tensor, rows: slice, length: int, heads: int, window: int | None) -> Tensor:
        places = torch.arange(length, device=query.device)
        distance = self._positions[rows].repeat_interleave(heads, 1)[:, None, :, None] - places
        hidden = (distance < 0) | (distance >= (window or length))
        return query.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)


def _groups(lengths: list[int], keys_a_call: int) -> Iterator[tuple[slice, int]]:
    """Runs of slots, each read up to its longest sequence. Long prompts come first, so lengths mostly fall."""
    longest_from = list(accumulate(reversed(lengths), max))[::-1]
    start = 0
    for slot in range(1, len(lengths)):
        if (longest_from[start] - longest_from[slot]) * (len(lengths) - slot) > keys_a_call:
            yield slice(start, slot), longest_from[start]
            start = slot
    yield slice(start, len(lengths)), longest_from[start]
