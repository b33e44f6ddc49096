"""A record in tokens."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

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

    @property
    def lengths(self) -> list[int]:
        return [len(response) for response in self.responses]

    @property
    def size(self) -> int:
        return len(self.prompt) + sum(self.lengths)

    def cut(self, lengths: Iterable[int]) -> "Example":
        return Example(self.prompt, tuple(r[:length] for r, length in zip(self.responses, lengths, strict=True)))
