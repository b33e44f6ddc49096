"""LoRA through peft. It is imported on use, which spares other jobs its start-up time."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from d2po_core.errors import InvalidSpecError
from d2po_core.models.export import on_disk, save_model
from d2po_core.models.loading import Model, load_model
from d2po_core.models.sources import ModelSource
from d2po_core.specs import Lora

_DEFAULT_RANK = 16


def resolve_lora(lora: Lora, source: ModelSource) -> Lora:
    """Fill in the defaults, or the shape of the adapter that the job continues."""
    from peft import PeftConfig

    if not source.base:
        rank = lora.rank or _DEFAULT_RANK
        return lora.model_copy(update={"rank": rank, "alpha": lora.alpha or 2.0 * rank})
    config: Any = PeftConfig.from_pretrained(str(source.folder))
    targets = None if isinstance(config.target_modules, str) else sorted(config.target_modules)
    actual = {"rank": config.r, "alpha": float(config.lora_alpha), "target_modules": targets}
    for name, value in actual.items():
        asked = getattr(lora, name)
        if asked is not None and (sorted(asked) if isinstance(asked, list) else asked) != value:
            raise InvalidSpecError(
                f"{source.name} is an adapter whose {name} is {value}. Leave it unset to continue the adapter.",
                field=f"training.lora.{name}",
            )
    return lora.model_copy(update=actual)


def add_adapter(model: Model, lora: Lora, seed: int) -> Any:
    """Put a new adapter into `model`, and return peft's handle on it."""
    from peft import LoraConfig, get_peft_model

    names = [name for name, _ in model.named_modules()]
    # peft objects only if no target at all exists.
    for target in lora.target_modules or []:
        if not any(name == target or name.endswith(f".{target}") for name in names):
            raise InvalidSpecError(f"The model has no module named {target}.", field="training.lora.target_modules")
    options: dict[str, Any] = {"r": lora.rank, "lora_alpha": lora.alpha}
    torch.manual_seed(seed)
    try:
        config = LoraConfig(target_modules=lora.target_modules or "all-linear", task_type="CAUSAL_LM", **options)
        return get_peft_model(model, config).eval()
    except ValueError as error:
        raise InvalidSpecError(f"{error!s:.300}", field="training.lora.target_modules") from error


def load_adapter(model: Model, folder: Path, *, trainable: bool) -> Any:
    """Put a stored adapter into `model`, and return peft's handle on it."""
    from peft import PeftModel

    return PeftModel.from_pretrained(model, folder, is_trainable=trainable, torch_device="cpu").eval()


def base_under(start: ModelSource, lora: Lora | None) -> ModelSource:
    """The model whose own weights a job loads. An adapter that it continues is kept apart from them."""
    return start.base if lora and start.base else start


def attach(model: Model, start: ModelSource, lora: Lora, seed: int) -> Any:
    """The adapter that a job trains: the one that it starts from, or a new one."""
    return load_adapter(model, start.folder, trainable=True) if start.base else add_adapter(model, lora, seed)


def merge(adapter: Path, base: ModelSource, folder: Path, dtype: torch.dtype = torch.float32) -> None:
    """Write the whole model to `folder`. The sum is made in fp32, since rounding erases most of a small update."""
    handle = load_adapter(load_model(base, None), adapter, trainable=False)
    with tempfile.TemporaryDirectory(dir=folder.parent) as spill:
        for parameter in handle.parameters():
            parameter.data = on_disk(parameter.data, torch.float32, Path(spill))
        model = handle.merge_and_unload()
        for parameter in model.parameters():
            if parameter.dtype != dtype:
                parameter.data = on_disk(parameter.data, dtype, Path(spill))
        save_model(model, folder)


def as_whole_model(source: ModelSource, scratch: Path) -> ModelSource:
    """`source` itself, or for an adapter a merged copy. The ranks of a node share the copy."""
    if not source.base:
        return source
    base = as_whole_model(source.base, scratch)
    folder = scratch / f"merged-{source.version}"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            merge(source.folder, base, folder)
    return replace(source, folder=folder, version=source.fingerprint, base=None)
