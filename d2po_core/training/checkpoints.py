"""Saves and restores all that a run needs to go on. Each rank writes its own shards; any number can read them."""

import json
import shutil
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor

from d2po_core.engine.memory import Plan
from d2po_core.engine.ranks import Ranks
from d2po_core.host import Host

_STATE_FILE = "state.json"
warnings.filterwarnings("ignore", "torch.distributed is disabled", UserWarning)


@dataclass(frozen=True)
class RunState:
    step: int
    plan: Plan
    pinned_entries: dict[str, dict[str, str]]
    """The cache entries in use, for each frozen model."""


class Checkpoints:
    def __init__(self, host: Host, ranks: Ranks) -> None:
        self._host = host
        self._ranks = ranks
        self._resumed = host.scratch / "resumed"
        self._uploader = ThreadPoolExecutor(1)
        self._upload: Future[None] | None = None

    def fetch(self) -> RunState | None:
        """The state of the latest checkpoint, if there is one."""
        if not any(self._ranks.gather(self._ranks.leads_node and self._host.fetch_checkpoint(self._resumed))):
            return None
        state = json.loads((self._resumed / _STATE_FILE).read_bytes())
        if len(set(self._ranks.gather(state["step"]))) > 1:
            raise RuntimeError("the nodes fetched different checkpoints, since one found the latest damaged")
        return RunState(state["step"], Plan(**state["plan"]), state["pinned_entries"])

    def restore(self, weights: dict[str, Tensor], optimizer: torch.optim.Optimizer, step: int) -> None:
        for weight in weights.values():
            optimizer.state[weight] = {
                "step": torch.tensor(float(step), device=weight.device),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }
        dcp.load(_tensors(weights, optimizer), checkpoint_id=self._resumed, no_dist=self._ranks.count == 1)
        self._ranks.gather(None)
        if self._ranks.leads_node:
            shutil.rmtree(self._resumed)

    def save(self, state: RunState, weights: dict[str, Tensor], optimizer: torch.optim.Optimizer) -> None:
        """Write to the node's disk, and leave the upload to a thread while training goes on."""
        self.wait()
        folder = self._host.scratch / f"checkpoint-{state.step}"
        listing: list[str] | None = None
        try:
            dcp.save(_tensors(weights, optimizer), checkpoint_id=folder, no_dist=self._ranks.count == 1)
            if self._ranks.is_first:
                (folder / _STATE_FILE).write_text(json.dumps(asdict(state)), encoding="utf-8")
            listing = [path.name for path in folder.iterdir()]
        except (OSError, dcp.CheckpointException):
            shutil.rmtree(folder, ignore_errors=True)
        listings = [each for each in self._ranks.gather(listing) if each is not None]
        if len(listings) < self._ranks.count:
            self._warn("the worker could not write it to its scratch folder. Is that disk full?")
        elif self._ranks.leads_node:
            self._upload = self._uploader.submit(self._store, state.step, folder, sorted(set().union(*listings)))

    def wait(self) -> None:
        """Until the last checkpoint is safe. One that could not be stored does not end the run."""
        upload, self._upload = self._upload, None
        if upload and (error := upload.exception()):
            self._warn(f"{error!s:.300}")

    def _warn(self, reason: str) -> None:
        message = f"A checkpoint could not be stored, so the one before it stands: {reason}"
        self._host.event("warning", message, code="checkpoint_not_stored")

    def _store(self, step: int, folder: Path, all_files: list[str]) -> None:
        try:
            self._host.store_checkpoint(step, folder, all_files)
        finally:
            shutil.rmtree(folder)


def _tensors(weights: dict[str, Tensor], optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    return {
        name: {"weight": weight.detach(), **{key: optimizer.state[weight][key] for key in ("exp_avg", "exp_avg_sq")}}
        for name, weight in weights.items()
    }
