"""Lays examples out in one row with no padding, in which every distinct token is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from d2po_core.data.example import Example, as_tokens, shared_length


@dataclass(frozen=True)
class PackedRow:
    """A prefix tree of sequences (prompt + response), flattened.

    Each sequence adds a segment: its tokens after the longest opening that an earlier one already holds. A prompt is
    therefore stored once for its responses, and a system prompt once for the row. A segment's queries attend to its
    whole sequence, causal from the lower right.
    """

    tokens: Tensor
    positions: Tensor
    query_lengths: list[int]
    """Of each segment."""
    key_lengths: list[int]
    """Of each segment's whole sequence."""
    key_index: Tensor
    """The places in the row of each segment's whole sequence, end to end."""
    scored_index: Tensor
    """For every response token in order, the place whose output predicts it."""
    targets: Tensor


def pack(examples: Sequence[Example], device: torch.device) -> PackedRow:
    pairs = [(example.prompt, response) for example in examples for response in example.responses if len(response)]
    # A response's last token predicts nothing that is scored.
    sequences = [np.concatenate(pair)[:-1] for pair in pairs]
    places = [np.empty(0, np.int64)] * len(sequences)
    tokens, positions, keys = [], [], []
    previous, previous_places, size = as_tokens([]), places[0], 0
    # In sorted order, a sequence shares its longest opening with the one before it.
    for index in sorted(range(len(sequences)), key=lambda index: sequences[index].tobytes()):
        sequence = sequences[index]
        shared = shared_length(previous, sequence)
        added = len(sequence) - shared
        places[index] = np.concatenate([previous_places[:shared], np.arange(size, size + added)])
        if added:
            tokens.append(sequence[shared:])
            positions.append(np.arange(shared, len(sequence)))
            keys.append(places[index])
        previous, previous_places, size = sequence, places[index], size + added

    def joined(parts: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.concatenate(parts, dtype=np.int64)).to(device)

    return PackedRow(
        tokens=joined(tokens),
        positions=joined(positions),
        query_lengths=[len(segment) for segment in tokens],
        key_lengths=[len(segment) for segment in keys],
        key_index=joined(keys),
        scored_index=joined([own[len(prompt) - 1 :] for own, (prompt, _) in zip(places, pairs, strict=True)]),
        targets=joined([response for _, response in pairs]),
    )


def micro_batches(sizes: Sequence[int], token_budget: int, ranks: int) -> list[list[list[int]]]:
    """For each rank, its micro-batches as indices into `sizes`. An example over the budget goes alone."""
    shares: list[list[list[int]]] = [[] for _ in range(ranks)]
    filled: list[list[int]] = [[] for _ in range(ranks)]
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        rank = min(range(ranks), key=lambda rank: sum(filled[rank]))
        fits = (slot for slot, used in enumerate(filled[rank]) if used + sizes[index] <= token_budget)
        slot = next(fits, len(filled[rank]))
        if slot == len(filled[rank]):
            shares[rank].append([])
            filled[rank].append(0)
        shares[rank][slot].append(index)
        filled[rank][slot] += sizes[index]
    return shares
