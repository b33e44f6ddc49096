"""Which pairs each update sees, and at what rate. Both depend on the seed and the update alone."""

import hashlib
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from d2po_core.data.corpus import Corpus
from d2po_core.specs import Training

Indices = NDArray[np.int64]
_PAPER_BATCH_SIZE = 128
_FEWEST_UPDATES_AN_EPOCH = 16


def split_by_prompt(corpus: Corpus, fraction: float, seed: int) -> tuple[Indices, Indices]:
    """Training and held-out examples, with no prompt on both sides."""
    salt = seed.to_bytes(4, "little")
    lots = np.fromiter(
        (
            int.from_bytes(hashlib.blake2b(corpus.prompt_digest(index), digest_size=8, salt=salt).digest())
            for index in range(len(corpus))
        ),
        np.uint64,
    )
    prompts = np.unique(lots)
    count = min(len(prompts) - 1, max(1, round(fraction * len(prompts)))) if fraction else 0
    held_out = np.isin(lots, prompts[:count])
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


@lru_cache(maxsize=1)
def _order(seed: int, epoch: int, count: int) -> Indices:
    return np.random.default_rng([seed, epoch]).permutation(count)


@dataclass(frozen=True)
class Schedule:
    examples: Indices
    training: Training

    @property
    def batch_size(self) -> int:
        fitting = max(4, len(self.examples) // _FEWEST_UPDATES_AN_EPOCH)
        return min(
            self.training.batch_size or min(_PAPER_BATCH_SIZE, 1 << fitting.bit_length() - 1), len(self.examples)
        )

    @property
    def steps_an_epoch(self) -> int:
        return math.ceil(len(self.examples) / self.batch_size)

    @property
    def steps(self) -> int:
        return self.training.max_steps or self.training.epochs * self.steps_an_epoch

    @property
    def peak_rate(self) -> float:
        assert self.training.learning_rate, "the spec must be resolved first"
        return self.training.learning_rate

    @property
    def validate_every(self) -> int:
        return self.training.validate_every or max(25, math.ceil(self.steps / 4))

    def batch(self, step: int) -> Indices:
        """Steps count from 1. An epoch's last batch may be smaller."""
        epoch, place = divmod(step - 1, self.steps_an_epoch)
        order = _order(self.training.seed, epoch, len(self.examples))
        return self.examples[order[place * self.batch_size : (place + 1) * self.batch_size]]

    def visited(self) -> Indices:
        """The examples that some update sees."""
        return self.examples[_order(self.training.seed, 0, len(self.examples))[: self.steps * self.batch_size]]

    def rate(self, step: int) -> float:
        """No update is wasted on a rate of zero: the warm-up starts above it and the decay ends above it."""
        warmup = math.ceil(round(self.training.warmup_fraction * self.steps, 9))
        if step <= warmup:
            return self.peak_rate * step / warmup
        elapsed = (step - warmup - 1) / (self.steps - warmup)
        shapes = {"cosine": (1 + math.cos(math.pi * elapsed)) / 2, "linear": 1 - elapsed, "constant": 1.0}
        return self.peak_rate * shapes[self.training.schedule]
