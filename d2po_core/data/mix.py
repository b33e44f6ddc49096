"""Draws a new dataset from others, by weight and without duplicates."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from d2po_core.data.records import content_digest, content_of
from d2po_core.data.writer import RecordWriter, is_first_of_its_kind
from d2po_core.errors import InvalidDatasetError
from d2po_core.specs import DatasetSource


def mix_datasets(source: DatasetSource, parts: Sequence[Path], records: Path) -> dict[str, Any]:
    """A row that stands in several parts belongs to the first. No row is drawn twice."""
    assert source.mix is not None
    digests, ends = bytearray(), []
    for part in parts:
        for line in _lines([part]):
            digests += content_digest(line)
        ends.append(len(digests) // 16)
    distinct = np.flatnonzero(is_first_of_its_kind(digests))
    pools = np.split(distinct, np.searchsorted(distinct, ends[:-1]))
    counts = _counts(source, [len(pool) for pool in pools])

    random, drawn = np.random.default_rng(source.seed), np.zeros(ends[-1], bool)
    for pool, count in zip(pools, counts, strict=True):
        drawn[random.choice(pool, count, replace=False)] = True
    with RecordWriter(records) as writer:
        for line, is_drawn in zip(_lines(parts), drawn, strict=True):
            if is_drawn:
                writer.write(len(writer) + 1, b'{"line":%d,%b' % (len(writer) + 1, content_of(line)))
    described = [
        {"dataset": part.dataset, "rows": count, "duplicates": int(size) - len(pool)}
        for part, count, pool, size in zip(source.mix, counts, pools, np.diff([0, *ends]), strict=True)
    ]
    return writer.report() | {"layout": "mix", "source": {"mix": described, "seed": source.seed}}


def _lines(paths: Sequence[Path]) -> Iterator[bytes]:
    for path in paths:
        with path.open("rb") as file:
            yield from file


def _counts(source: DatasetSource, sizes: list[int]) -> list[int]:
    """Rows from each part. Rounding leaves each within one of its share."""
    assert source.mix is not None
    weights = np.array([part.weight or size for part, size in zip(source.mix, sizes, strict=True)], float)
    shares = weights / weights.sum()
    allowed = [int(size / share + 1e-6) if share else sum(sizes) for size, share in zip(sizes, shares, strict=True)]
    scarcest = int(np.argmin(allowed))
    if (source.rows or 1) > allowed[scarcest]:
        raise InvalidDatasetError(
            f"Dataset {source.mix[scarcest].dataset} has {sizes[scarcest]} rows that no earlier part has, so at these "
            f"weights the mix can hold at most {allowed[scarcest]}. Lower its weight, or `rows`.",
            field="mix",
        )
    total = source.rows or allowed[scarcest]
    counts = np.floor(shares * total + 1e-6).astype(int)
    counts[np.argsort(counts - shares * total, kind="stable")[: total - counts.sum()]] += 1
    return [min(int(count), size) for count, size in zip(counts, sizes, strict=True)]
