"""The keys and values of the sequences that are being written, one sequence a slot."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from d2po_core.engine.attention import attend

_GROWTH = 256


class SlotAttention:
    """Stands where `PackedAttention` does in training. Each layer calls it once a pass, in order.

    The slots in use are always the first ones, so that a pass reads a view of the cache and copies nothing.
    """

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._layers: list[Tensor] = []
        """Each (2, slots, key heads, capacity, head size)."""

    def begin(self, first_slot: int, positions: Tensor, length: int) -> None:
        """`positions` is (sequences, new tokens), for the slots from `first_slot` on. `length` is the longest's."""
        self._active = slice(first_slot, first_slot + len(positions))
        self._rows = torch.arange(len(positions), device=positions.device)[:, None]
        self._positions, self._length, self._layer = positions, length, 0
        self._masks: dict[tuple[int, int | None], Tensor] = {}

    def move(self, source: int, target: int, length: int) -> None:
        for cache in self._layers:
            cache[:, target, :, :length] = cache[:, source, :, :length]

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None, softcap: float | None
    ) -> Tensor:
        """Inputs and output are (tokens, heads, head size)."""
        keys, values = self._cache(key)[:, self._active, :, : self._length]
        for cache, new in ((keys, key), (values, value)):
            cache[self._rows, :, self._positions] = new.unflatten(0, self._positions.shape)
        mask = self._mask(query, query.shape[1] // key.shape[1], window)
        return attend(query, keys, values, mask, scale, softcap).flatten(1, 2)

    def _cache(self, key: Tensor) -> Tensor:
        if self._layer == len(self._layers):
            self._layers.append(key.new_zeros(2, self._slots, key.shape[1], 0, key.shape[2]))
        cache = self._layers[self._layer]
        if (short := self._length - cache.shape[3]) > 0:
            cache = self._layers[self._layer] = pad(cache, (0, 0, 0, short + _GROWTH))
        self._layer += 1
        return cache

    def _mask(self, query: Tensor, group: int, window: int | None) -> Tensor:
        if (group, window) not in self._masks:
            places = torch.arange(self._length, device=query.device)
            distance = self._positions.repeat_interleave(group, 1)[:, None, :, None] - places
            hidden = (distance < 0) | (distance >= (window or self._length))
            self._masks[group, window] = query.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return self._masks[group, window]
