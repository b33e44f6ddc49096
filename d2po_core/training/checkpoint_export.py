"""Makes a checkpoint a model that loads like any other."""

from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp

from d2po_core.models import adapters
from d2po_core.models.export import export_adapter, export_tokenizer, export_weights, on_disk
from d2po_core.models.loading import DTYPES, load_encoder, load_model
from d2po_core.models.sources import ModelSource
from d2po_core.specs import Training


def export_checkpoint(
    training: Training, start: ModelSource, chat_template: str | None, checkpoint: Path, folder: Path
) -> None:
    """`training` is the job's resolved one, and `start` the model that it started from. With LoRA it is an adapter."""
    base = adapters.base_under(start, training.lora)
    model = load_model(adapters.as_whole_model(base, folder.parent), None)
    adapter = training.lora and adapters.attach(model, start, training.lora, training.seed)
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    for weight in trained.values():
        weight.data = on_disk(weight.data, torch.float32, checkpoint)
    dcp.load(
        {name: {"weight": weight.data} for name, weight in trained.items()}, checkpoint_id=checkpoint, no_dist=True
    )
    dtype = DTYPES[training.export_precision or training.precision]
    if adapter:
        export_adapter(adapter, base, folder, dtype, write=True)
    else:
        export_weights(model, folder, dtype, write=True)
    export_tokenizer(load_encoder(start, chat_template), folder)
