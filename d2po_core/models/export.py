"""Writes trained weights as a folder that `from_pretrained` loads."""

import json
import tempfile
import uuid
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor
from transformers import GenerationConfig

from d2po_core.data.chat import ChatEncoder
from d2po_core.models.loading import Model
from d2po_core.models.names import ADAPTER_CONFIG
from d2po_core.models.sources import ModelSource


def on_disk(tensor: Tensor, dtype: torch.dtype, folder: Path) -> Tensor:
    """A copy whose memory is a file, so that a whole model need not fit in a process."""
    path = folder / uuid.uuid4().hex
    return torch.from_file(str(path), True, tensor.numel(), dtype=dtype).view(tensor.shape).copy_(tensor)


def save_model(model: Model, folder: Path, state: dict[str, Tensor] | None = None) -> None:
    # transformers loads decoding defaults that it then refuses to save, such as a temperature without sampling.
    decoding, model.generation_config = model.generation_config, GenerationConfig()
    model.save_pretrained(folder, state_dict=state, max_shard_size="4GB")
    model.generation_config = decoding
    decoding.to_json_file(folder / "generation_config.json")


def export_weights(model: Model, folder: Path, dtype: torch.dtype, *, write: bool) -> None:
    """Every rank calls this to hand over its shards; one of them writes."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as spill:
        state = _gather(model.state_dict(keep_vars=True), model, dtype, Path(spill), write)
        if write:
            save_model(model, folder, state)
            _amend(folder / "config.json", dtype=str(dtype).removeprefix("torch."))


def export_adapter(handle: Any, base: ModelSource, folder: Path, dtype: torch.dtype, *, write: bool) -> None:
    trained = {name: value for name, value in handle.named_parameters() if value.requires_grad}
    with tempfile.TemporaryDirectory(dir=folder.parent) as spill:
        state = _gather(trained, handle, dtype, Path(spill), write)
        if write:
            handle.save_pretrained(folder, state_dict=state, save_embedding_layers=False)
            (folder / "README.md").unlink(missing_ok=True)  # peft's blank card names the worker's own path
            _amend(folder / ADAPTER_CONFIG, base_model_name_or_path=base.name, revision=base.commit)


def export_tokenizer(encoder: ChatEncoder, folder: Path) -> None:
    """With the template that was trained on. A whole model also learns where that template's answers stop."""
    encoder.tokenizer.save_pretrained(folder)
    if (decoding := folder / "generation_config.json").exists():
        declared = json.loads(decoding.read_bytes()).get("eos_token_id")
        if (stops := encoder.stop_tokens(declared)) != [declared]:
            _amend(decoding, eos_token_id=stops)


def _gather(state: dict[str, Tensor], model: Model, dtype: torch.dtype, spill: Path, keep: bool) -> dict[str, Tensor]:
    parameters = {id(parameter) for parameter in model.parameters()}
    copies: dict[int, Tensor] = {}  # tied weights stay one tensor
    for value in state.values():
        if id(value) not in copies:
            wanted = dtype if id(value) in parameters else value.dtype
            copies[id(value)] = _whole(value.detach(), wanted, spill, keep)
    return {name: copies[id(value)] for name, value in state.items()}


def _whole(tensor: Tensor, dtype: torch.dtype, spill: Path, keep: bool) -> Tensor:
    if not isinstance(tensor, DTensor):
        return tensor if not keep or (tensor.is_cpu and tensor.dtype == dtype) else on_disk(tensor, dtype, spill)
    whole = cast(DTensor, tensor.to(dtype)).full_tensor()
    return on_disk(whole, dtype, spill) if keep else torch.empty(0)


def _amend(path: Path, **changes: object) -> None:
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes, indent=2) + "\n", encoding="utf-8")
