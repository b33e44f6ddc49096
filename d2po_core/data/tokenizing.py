"""Streams records through the encoder, and fits them to a job's objective and lengths."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from d2po_core.data.chat import ChatEncoder, Encoded
from d2po_core.data.corpus import Entry
from d2po_core.data.example import Example
from d2po_core.data.faults import SkippedRow, Tally
from d2po_core.data.records import Record
from d2po_core.errors import NoUsableRowsError
from d2po_core.host import Reporter
from d2po_core.specs.objectives import KTO, SFT, Objective, uses_whole_lists

_ENCODED_TOGETHER = 256
_ROWS_THAT_DECIDE = 1000


def looks_raw(records: Iterable[Record], encoder: ChatEncoder) -> bool | None:
    """Whether these rows of three plain strings are raw text. None if there are none.

    Raw text has a space where prompt and response meet, or holds the template's tokens. Chat turns have neither.
    """
    plain = list(islice(records, _ROWS_THAT_DECIDE))

    def continues(record: Record) -> bool:
        prompt, response = record.prompt[0]["content"], record.responses[0]["content"] if record.responses else ""
        return prompt[-1].isspace() or response[:1].isspace() or bool(encoder.end_text and encoder.end_text in prompt)

    return (not encoder.tokenizer.chat_template or 2 * sum(map(continues, plain)) > len(plain)) if plain else None


@dataclass
class Tokenizing:
    """Counts the rows that it skips, and those that it alters."""

    encoder: ChatEncoder
    objective: Objective
    max_length: int
    max_response_length: int | None = None
    skipped: Tally = field(default_factory=Tally)
    altered: Tally = field(default_factory=Tally)

    def conclude(self, usable: int, field: str) -> dict[str, Any]:
        """The counts. `field` names the dataset."""
        report = {"skipped": self.skipped.reasons, "altered": self.altered.reasons}
        if not usable:
            raise NoUsableRowsError(
                f"No row of the {field} suits this model, this objective and a max_length of {self.max_length}: "
                f"{self.skipped}.",
                field=field,
                details=report,
            )
        return report

    def entries(self, records: Iterable[Record]) -> Iterator[Entry]:
        for ordinal, (record, encoded) in enumerate(self._encoded(iter(records))):
            try:
                if isinstance(encoded, SkippedRow):
                    raise encoded
                example, changes = self._fit(encoded.example)
            except SkippedRow as reason:
                self.skipped.add(str(reason), record.line)
                continue
            for change in (*changes, *encoded.changes):
                self.altered.add(change, record.line)
            yield Entry(example, record.prompt_digest(), ordinal)

    def _encoded(self, records: Iterator[Record]) -> Iterator[tuple[Record, Encoded | SkippedRow]]:
        """The tokenizer runs outside Python's lock, so the next batch is rendered meanwhile."""
        whole_lists = uses_whole_lists(self.objective)
        with ThreadPoolExecutor(1) as thread:
            waiting: list[Record] = []
            results = thread.submit(self.encoder.encode_rendered, [])
            while (batch := list(islice(records, _ENCODED_TOGETHER))) or waiting:
                rendered = [self.encoder.render(each if whole_lists else each.best_and_worst()) for each in batch]
                following = thread.submit(self.encoder.encode_rendered, rendered)
                yield from zip(waiting, results.result(), strict=True)
                waiting, results = batch, following

    def _fit(self, example: Example) -> tuple[Example, list[str]]:
        room = min(self.max_length - len(example.prompt), self.max_response_length or self.max_length)
        if not example.responses:
            raise SkippedRow("no_responses")
        if len(example.responses) == 1 and not isinstance(self.objective, KTO | SFT):
            raise SkippedRow("unpaired_needs_kto")
        if isinstance(self.objective, SFT) and example.ranks[0]:
            raise SkippedRow("undesirable")
        if room <= 0:
            raise SkippedRow("prompt_exceeds_max_length")
        if not len(example.prompt) or min(example.lengths) <= 1:  # an end token alone is no answer
            raise SkippedRow("empty_after_chat_template")
        cut = example.cut([room] * len(example.responses))
        fitted = _without_repeats(cut)
        if len(example.responses) > 1 and not fitted.ranks[-1]:
            alike = not _without_repeats(example).ranks[-1]
            raise SkippedRow("identical_after_chat_template" if alike else "identical_within_max_length")
        changes = {"response_truncated": cut.size < example.size, "identical_response_left_out": fitted is not cut}
        return fitted, [name for name, happened in changes.items() if happened]


def report_rows(counts: dict[str, Any], field: str, reporter: Reporter) -> None:
    for what, reasons in counts.items():
        if reasons:
            reporter.event("warning", f"Rows of the {field} were {what}: {Tally(reasons)}.", code=f"rows_{what}")


def _without_repeats(example: Example) -> Example:
    """Of responses with the same tokens, the best stays."""
    responses = example.responses
    kept = [i for i, own in enumerate(responses) if not any(np.array_equal(own, other) for other in responses[:i])]
    if len(kept) == len(responses):
        return example
    return Example(example.prompt, tuple(responses[i] for i in kept), tuple(example.ranks[i] for i in kept))
