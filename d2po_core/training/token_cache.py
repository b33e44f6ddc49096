"""Keeps a tokenised corpus, for a sweep's other runs and for a job that resumes."""

import hashlib
import json
from importlib.metadata import version
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from d2po_core.checksums import checksum
from d2po_core.data.chat import ChatEncoder
from d2po_core.data.corpus import Corpus
from d2po_core.host import BlobCache
from d2po_core.specs import TrainSpec
from d2po_core.sweeps.sharing import tokens_identity
from d2po_core.training.inputs import Inputs

_NOTES = "notes"


class TokenCache:
    def __init__(
        self, cache: BlobCache, spec: TrainSpec, inputs: Inputs, encoder: ChatEncoder, *, may_write: bool
    ) -> None:
        files = [path and checksum(path) for path in (inputs.records, inputs.validation_records)]
        code = [version(package) for package in ("d2po", "transformers", "tokenizers")]
        decisive = [tokens_identity(spec), inputs.model.fingerprint, encoder.tokenizer.chat_template, files, code]
        self._prefix = f"tokens/{hashlib.sha256(json.dumps(decisive).encode()).hexdigest()}/"
        self._cache, self._may_write = cache, may_write
        self.was_used = False

    def fetch(self, corpus: Corpus) -> Any:
        """Fill the corpus and return the notes that were kept with it, or None. Each part is named by its checksum."""
        for key in self._cache.keys(f"{self._prefix}index/"):
            value = self._cache.get(key)
            if value is None or not key.endswith(hashlib.sha256(value).hexdigest()):
                continue
            index = {name: part.tobytes() for name, part in load(value).items()}
            digest, notes = json.loads(index[_NOTES])
            if self._cache.download(self._prefix + digest, corpus.path) and checksum(corpus.path) == digest:
                corpus.restore(index)
                self.was_used = True
                return notes
            corpus.path.write_bytes(b"")
        return None

    def keep(self, corpus: Corpus, notes: Any) -> None:
        if self._may_write:
            self._cache.put(self._prefix + (digest := checksum(corpus.path)), corpus.path)
            index = corpus.index() | {_NOTES: json.dumps([digest, notes]).encode()}
            value = save({name: np.frombuffer(part, np.uint8) for name, part in index.items()})
            self._cache.put(f"{self._prefix}index/{hashlib.sha256(value).hexdigest()}", value)
