"""A job's examples, kept on disk so that memory does not grow with the dataset."""

from array import array
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from d2po_core.data.chat import ChatEncoder
from d2po_core.data.example import Example, shared_length
from d2po_core.data.records import Record, SkippedRow, Tally

_ENCODED_TOGETHER = 256
RESPONSES = 2


class Corpus:
    """Each example lies in one file as prompt, chosen, rejected."""

    def __init__(self, path: Path, encoder: ChatEncoder, max_length: int) -> None:
        self.path = path
        self.max_length = max_length
        self._encoder = encoder
        self._bounds = array("q", [0])
        self._prompt_digests = bytearray()
        self.ordinals = array("q")
        """The position of each example's record in the file that it came from."""
        path.write_bytes(b"")

    def __len__(self) -> int:
        return len(self.ordinals)

    def __getitem__(self, index: int) -> Example:
        prompt, *responses = (self._tokens[span] for span in self.spans(index))
        return Example(prompt, tuple(responses))

    @property
    def token_count(self) -> int:
        return self._bounds[-1]

    def spans(self, index: int) -> list[slice]:
        """Where the example's prompt and each of its responses lie."""
        first = index * (1 + RESPONSES)
        return [slice(self._bounds[piece], self._bounds[piece + 1]) for piece in range(first, first + 1 + RESPONSES)]

    def prompt_digest(self, index: int) -> bytes:
        return bytes(self._prompt_digests[16 * index : 16 * (index + 1)])

    def extend(self, records: Iterable[Record]) -> dict[str, Any]:
        """Add the records that can be trained on. Return which rows were skipped, and which were altered."""
        skipped, altered = Tally(), Tally()
        with self.path.open("ab") as output:
            for ordinal, record, example in self._usable(records, skipped, altered):
                for piece in (example.prompt, *example.responses):
                    output.write(piece.tobytes())
                    self._bounds.append(self._bounds[-1] + len(piece))
                self._prompt_digests += record.prompt_digest()
                self.ordinals.append(ordinal)
        if len(self):
            self._tokens = np.asarray(np.memmap(self.path, dtype=np.int32, mode="r"))
        return {"skipped": skipped.reasons, "altered": altered.reasons}

    def _usable(
        self, records: Iterable[Record], skipped: Tally, altered: Tally
    ) -> Iterator[tuple[int, Record, Example]]:
        numbered = enumerate(records)
        while batch := list(islice(numbered, _ENCODED_TOGETHER)):
            results = self._encoder.encode([record for _, record in batch])
            for (ordinal, record), encoded in zip(batch, results, strict=True):
                try:
                    if isinstance(encoded, SkippedRow):
                        raise encoded
                    example = self._fit(encoded.example)
                except SkippedRow as reason:
                    skipped.add(str(reason), record.line)
                    continue
                if example.size < encoded.example.size:
                    altered.add("response_truncated", record.line)
                if encoded.context_differs:
                    altered.add("context_differs_from_generation", record.line)
                yield ordinal, record, example

    def _fit(self, example: Example) -> Example:
        room = self.max_length - len(example.prompt)
        if room <= 0:
            raise SkippedRow("prompt_exceeds_max_length")
        if not len(example.prompt) or not all(example.lengths):
            raise SkippedRow("empty_after_chat_template")
        chosen, rejected = example.responses
        if np.array_equal(chosen, rejected):
            raise SkippedRow("identical_after_chat_template")
        if shared_length(chosen, rejected) >= room:
            raise SkippedRow("identical_within_max_length")
        return example.cut([room] * RESPONSES)
