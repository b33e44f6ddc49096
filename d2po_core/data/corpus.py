"""A job's examples, kept on disk so that memory does not grow with the dataset."""

from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from d2po_core.data.example import Example

Lengths = NDArray[np.int32]
"""A count of tokens for every response of a corpus, end to end. `Corpus.responses` says which are whose."""


class Entry(NamedTuple):
    example: Example
    prompt_digest: bytes
    ordinal: int
    """The position of its record in the file that it came from."""


class Corpus:
    """Each example lies in one file as its prompt and then its responses."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.ordinals = array("q")
        self._bounds = array("q", [0])
        self._responses_before = array("q", [0])
        self._ranks = array("h")
        self._prompt_digests = bytearray()
        path.write_bytes(b"")

    def __len__(self) -> int:
        return len(self.ordinals)

    def __getitem__(self, index: int) -> Example:
        prompt, *responses = (self._tokens[span] for span in self.spans(index))
        return Example(prompt, tuple(responses), tuple(self._ranks[self.responses(index)]))

    @property
    def token_count(self) -> int:
        return self._bounds[-1]

    def no_lengths(self) -> Lengths:
        return np.zeros(len(self._ranks), np.int32)

    def responses(self, index: int, count: int = 1) -> slice:
        """Where the responses of `count` examples lie in `Lengths`."""
        return slice(self._responses_before[index], self._responses_before[index + count])

    def cut(self, index: int, lengths: Lengths) -> Example:
        return self[index].cut(lengths[self.responses(index)])

    def spans(self, index: int) -> list[slice]:
        """Where the example's prompt and each of its responses lie in the file."""
        own = self.responses(index)
        return [slice(self._bounds[at], self._bounds[at + 1]) for at in range(own.start + index, own.stop + index + 1)]

    def prompt_digest(self, index: int) -> bytes:
        return bytes(self._prompt_digests[16 * index : 16 * (index + 1)])

    def extend(self, entries: Iterable[Entry]) -> None:
        with self.path.open("ab") as output:
            for example, digest, ordinal in entries:
                for piece in (example.prompt, *example.responses):
                    output.write(piece.tobytes())
                    self._bounds.append(self._bounds[-1] + len(piece))
                self._ranks.extend(example.ranks)
                self._responses_before.append(len(self._ranks))
                self._prompt_digests += digest
                self.ordinals.append(ordinal)
        self._map()

    def index(self) -> dict[str, bytes]:
        """With the file, all that there is to the corpus."""
        return {name: bytes(part) for name, part in self._parts().items()}

    def restore(self, index: dict[str, bytes]) -> None:
        """The file is in place already."""
        for name, part in self._parts().items():
            part[:] = array(part.typecode, index[name]) if isinstance(part, array) else index[name]
        self._map()

    def _parts(self) -> dict[str, Any]:
        names = ("ordinals", "_bounds", "_responses_before", "_ranks", "_prompt_digests")
        return {name: getattr(self, name) for name in names}

    def _map(self) -> None:
        if len(self):
            self._tokens = np.asarray(np.memmap(self.path, dtype=np.int32, mode="r"))

    def mismatched(self, max_length: int) -> Iterator[Entry]:
        """For KTO's baseline: each prompt with a response to the next different prompt. There must be one.

        The partners are fixed, so that the reference scores them once and no row ever meets its own answer.
        """
        count, partner = len(self), 0
        for index in range(count):
            partner = max(partner, index + 1)
            while self.prompt_digest(partner % count) == self.prompt_digest(index):
                partner += 1
            prompt, foreign = self[index].prompt, self[partner % count].responses
            response = foreign[index % len(foreign)][: max_length - len(prompt)]
            yield Entry(Example(prompt, (response,), (0,)), self.prompt_digest(index), self.ordinals[index])
