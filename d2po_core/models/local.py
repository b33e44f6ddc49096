"""A model that a job runs but does not train."""

import gc
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from d2po_core.engine.ranks import local_device
from d2po_core.engine.scorer import AttentionPath
from d2po_core.engine.verify import choose_path
from d2po_core.models.adapters import as_whole_model, load_adapter
from d2po_core.models.loading import DTYPES, Model, load_model
from d2po_core.models.sources import ModelSource


@dataclass(frozen=True)
class LocalModel:
    """It is loaded only when something is not known already, and is not kept."""

    source: ModelSource
    precision: str
    scratch: Path
    _checked: dict[int, AttentionPath] = field(default_factory=dict, init=False, compare=False)
    """By the length up to which the path was checked."""

    @property
    def identity(self) -> dict[str, Any]:
        return {"name": self.source.name, "version": self.source.fingerprint, "precision": self.precision}

    def load_plain(self) -> Model:
        gc.collect()  # the model before it leaves memory first
        torch.cuda.empty_cache()
        model = load_model(self._whole(), DTYPES[self.precision])
        if self.source.base:  # left unmerged, since a merge rounded to bf16 would erase most of the update
            load_adapter(model, self.source.folder, trainable=False)
        return model.to(local_device())

    def load(self, longest: int) -> tuple[Model, AttentionPath]:
        """With the fastest attention path that it may use, up to `longest` tokens."""
        if longest > max(self._checked, default=0):
            gc.collect()
            self._checked[longest] = choose_path(self._whole(), self.precision, longest, local_device()).path
        model, path = self.load_plain(), self._checked[max(self._checked)]
        return model, path if type(model.get_output_embeddings()) is torch.nn.Linear else "plain"

    def _whole(self) -> ModelSource:
        return as_whole_model(self.source.base or self.source, self.scratch)
