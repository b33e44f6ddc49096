"""Scores a frozen model once and keeps its per-token log-probabilities for every epoch and every later job.

An entry covers a fixed stretch of the corpus. Its key holds the weights, the precision and the stretch's tokens, and
its value says how many tokens of each response it covers, so it serves any objective that needs no more.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import load, save

from d2po_core.data.corpus import Corpus, Lengths
from d2po_core.engine.engine import Engine, Scores
from d2po_core.engine.ranks import Ranks
from d2po_core.errors import Interrupted, NonFiniteError
from d2po_core.host import Host

EXAMPLES_AN_ENTRY = 32
_PASSES_AT_ONCE = 8


@dataclass
class _Stretch:
    number: int
    indices: range
    prefix: str
    covered: Lengths
    missing: list[int]


class FrozenScores:
    """One model's scores, laid out on disk like the corpus's tokens."""

    def __init__(self, corpus: Corpus, identity: str, path: Path) -> None:
        self.corpus = corpus
        self.identity = identity
        self.entries: dict[str, str] = {}
        """The key of the entry that served each stretch. A checkpoint pins these."""
        self.computed = 0
        """Examples that the cache could not serve."""
        self._values = np.asarray(np.memmap(path, np.float32, "w+", shape=corpus.token_count))

    def get(self, index: int, lengths: list[int]) -> Scores:
        return [torch.tensor(view) for view in self._views(index, lengths)]

    def whole(self, indices: Sequence[int]) -> Iterator[Scores]:
        return (self.get(index, self.corpus[index].lengths) for index in indices)

    def fill(
        self, needed: Lengths, pinned: dict[str, str], engine: Callable[[], Engine], ranks: Ranks, host: Host
    ) -> None:
        """Take what the cache has and compute the rest. `engine` is called only on a miss."""
        pending: list[_Stretch] = []
        tokens = 0
        for number, start in enumerate(range(0, len(self.corpus), EXAMPLES_AN_ENTRY)):
            indices = range(start, min(start + EXAMPLES_AN_ENTRY, len(self.corpus)))
            if not needed[self._span(indices)].any():
                continue
            stretch = self._look_up(number, indices, needed, pinned.get(str(number)), ranks, host)
            if stretch.missing:
                pending.append(stretch)
                tokens += sum(self.corpus.cut(index, needed).size for index in stretch.missing)
            if pending and tokens >= _PASSES_AT_ONCE * ranks.count * engine().plan.token_budget:
                self._compute(pending, needed, engine(), host)
                pending, tokens = [], 0
        if pending:
            self._compute(pending, needed, engine(), host)

    def _views(self, index: int, lengths: list[int] | Lengths) -> list[NDArray[np.float32]]:
        spans = self.corpus.spans(index)[1:]
        return [self._values[span][:length] for span, length in zip(spans, lengths, strict=True)]

    def _span(self, indices: range) -> slice:
        return self.corpus.responses(indices.start, len(indices))

    def _by_example(self, indices: range, lengths: Lengths) -> Iterator[tuple[int, Lengths]]:
        starts = np.array([self.corpus.responses(index).start for index in indices])
        return zip(indices, np.split(lengths, starts[1:] - starts[0]), strict=True)

    def _look_up(
        self, number: int, indices: range, needed: Lengths, pinned: str | None, ranks: Ranks, host: Host
    ) -> _Stretch:
        digest = hashlib.sha256(self.identity.encode())
        for example in map(self.corpus.__getitem__, indices):
            if len(example.responses) != 2:  # or pieces could be grouped into examples in two ways
                digest.update(b"\xff" * 4 + len(example.responses).to_bytes(4, "little"))
            for piece in (example.prompt, *example.responses):
                digest.update(len(piece).to_bytes(4, "little") + piece.tobytes())
        prefix = f"reference/{digest.hexdigest()}/"
        need = needed[self._span(indices)]
        key, entry = ranks.from_first(lambda: _best_entry(host, prefix, pinned, need))
        covered = entry["lengths"].flatten() if entry else np.zeros_like(need)
        if key and entry:
            self.entries[str(number)] = key
            offset = 0
            for index, lengths in self._by_example(indices, covered):
                for view in self._views(index, lengths):
                    view[:] = entry["scores"][offset : offset + len(view)]
                    offset += len(view)
        missing = [index for index, short in self._by_example(indices, need - covered) if (short > 0).any()]
        return _Stretch(number, indices, prefix, covered, missing)

    def _compute(self, stretches: list[_Stretch], needed: Lengths, engine: Engine, host: Host) -> None:
        if any(engine.ranks.gather(host.stop_requested())):
            raise Interrupted
        host.progress("reference", stretches[0].indices.start, len(self.corpus))
        missing = [index for stretch in stretches for index in stretch.missing]
        scored = engine.score([self.corpus.cut(index, needed) for index in missing])
        for index, scores in zip(missing, scored, strict=True):
            for view, values in zip(self._views(index, needed[self.corpus.responses(index)]), scores, strict=True):
                if not values.isfinite().all():
                    raise NonFiniteError(
                        "The untrained model gives non-finite scores. Check its weights.", field="model"
                    )
                view[:] = values.numpy()
        self.computed += len(missing)
        for stretch in stretches:
            covered = np.maximum(stretch.covered, needed[self._span(stretch.indices)])
            views = [v for i, lengths in self._by_example(stretch.indices, covered) for v in self._views(i, lengths)]
            value = save({"lengths": covered, "scores": np.concatenate(views)})
            key = self.entries[str(stretch.number)] = stretch.prefix + hashlib.sha256(value).hexdigest()
            if engine.ranks.is_first:
                host.cache.put(key, value)


def _best_entry(
    host: Host, prefix: str, pinned: str | None, need: Lengths
) -> tuple[str | None, dict[str, np.ndarray] | None]:
    """The pinned entry if it is still there, or else the one that leaves the fewest responses to compute."""
    best: tuple[int, str | None, dict[str, np.ndarray] | None] = (len(need) + 1, None, None)
    for key in sorted(host.cache.keys(prefix), key=lambda key: (key != pinned, key)):
        value = host.cache.get(key)
        if value is None or key != prefix + hashlib.sha256(value).hexdigest():
            continue
        entry = load(value)
        short = int((entry["lengths"].ravel() < need).sum())
        if short < best[0]:
            best = (short, key, entry)
        if not short:
            break
    return best[1:]
