"""A record in tokens."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.int32]


def as_tokens(ids: Sequence[int] | NDArray[np.integer]) -> Tokens:
    return np.asarray(ids, dtype=np.int32)


def shared_length(first: Tokens, second: Tokens) -> int:
    """How many tokens the two have in common at their start."""
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length


@dataclass(frozen=True)
class Example:
    prompt: Tokens
    responses: tuple[Tokens, ...]
    ranks: tuple[int, ...] = (0, 1)
    """Of each response. Those of rank 0 are the chosen ones."""

    @property
    def lengths(self) -> list[int]:
        return [len(response) for response in self.responses]

    @property
    def size(self) -> int:
        return len(self.prompt) + sum(self.lengths)

    @property
    def chosen_lengths(self) -> list[int]:
        return [length for length, rank in zip(self.lengths, self.ranks, strict=True) if rank == 0]

    def openings(self) -> list[int]:
        """For each response, its latest first difference with any sibling."""
        shared = [0] * len(self.responses)
        for first, second in combinations(range(len(shared)), 2):
            length = shared_length(self.responses[first], self.responses[second])
            shared[first], shared[second] = max(shared[first], length), max(shared[second], length)
        return shared

    def cut(self, lengths: Iterable[int]) -> "Example":
        responses = tuple(response[:length] for response, length in zip(self.responses, lengths, strict=True))
        return Example(self.prompt, responses, self.ranks)
