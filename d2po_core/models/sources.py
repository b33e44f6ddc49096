"""Finds a named model's files, and pins what was found so that every attempt of a job loads the same weights."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError, OfflineModeIsEnabled

from d2po_core.errors import ModelChangedError, ModelNotFoundError, UnsupportedModelError
from d2po_core.models.names import (
    ADAPTER_CONFIG,
    JOB_PREFIX,
    check_model_name,
    check_under_roots,
    is_folder,
    is_stored,
    job_id,
)

HUB_ERRORS = (HfHubHTTPError, HFValidationError, LocalEntryNotFoundError, OfflineModeIsEnabled)
_SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken"]
MODEL_FILES = [*_SMALL_FILES, "*.safetensors"]
_HUB_EXTRAS = ["*/*", "consolidated*"]
_MAX_ADAPTER_DEPTH = 8
_FILE_KEY = re.compile(r"_files?$|^(weight_map|transformers_weights|vocab|merges)$")


@dataclass(frozen=True)
class ModelSource:
    name: str
    folder: Path
    version: str
    """The hub commit, the job's id, or a hash of the folder's files."""
    field: str = "model"
    """The spec field to blame when the model is unusable."""
    base: "ModelSource | None" = None
    """Set when `folder` holds an adapter."""

    @property
    def fingerprint(self) -> str:
        return f"{self.base.fingerprint}+{self.version}" if self.base else self.version

    @property
    def config_folder(self) -> Path:
        return self.base.config_folder if self.base else self.folder

    @property
    def tokenizer_folder(self) -> Path:
        own = (self.folder / "tokenizer_config.json").exists()
        return self.base.tokenizer_folder if self.base and not own else self.folder

    @property
    def commit(self) -> str | None:
        return None if is_folder(self.name) or job_id(self.name) else self.version

    def describe(self) -> dict[str, object]:
        return {"name": self.name, "version": self.version, "base": self.base and self.base.describe()}


@dataclass
class ModelFinder:
    roots: Iterable[Path]
    pinned: Callable[[str], str | None]
    """The version that the job recorded for a name, if any."""
    pin: Callable[[str, str], str]
    """Record a name's version unless one is recorded already, and return the one that holds."""
    fetch_job_model: Callable[[str], Path]
    weights: bool = True
    """Without them, only the configuration and the tokenizer are fetched."""

    def find(self, name: str, field: str = "model", depth: int = 0) -> ModelSource:
        if job_id(name):
            source = ModelSource(name, self.fetch_job_model(name), name.removeprefix(JOB_PREFIX), field)
        elif is_stored(name):
            raise UnsupportedModelError(f"An adapter's base cannot be {name}, which may move.", field=field)
        elif is_folder(name):
            source = self._from_folder(name, field)
        else:
            source = self._from_hub(name, field)
        check_files(source, weights=self.weights)
        if not (source.folder / ADAPTER_CONFIG).exists():
            return source
        if depth == _MAX_ADAPTER_DEPTH:
            raise UnsupportedModelError(f"{name} is an adapter whose chain of bases does not end.", field=field)
        return replace(source, base=self.find(base_name(source), field, depth + 1))

    def _from_folder(self, name: str, field: str) -> ModelSource:
        folder = Path(name).resolve()
        check_under_roots(folder, [root.resolve() for root in self.roots], field)
        if not folder.is_dir():
            raise ModelNotFoundError(f"The worker has no folder {name}.", field=field)
        if not self.weights:
            return ModelSource(name, folder, "unread", field)
        version = _hash_folder(folder)
        if self.pin(name, version) != version:
            raise ModelChangedError(
                f"The files in {name} differ from those that the job started with. Restore them and submit it again.",
                field=field,
            )
        return ModelSource(name, folder, version, field)

    def _from_hub(self, name: str, field: str) -> ModelSource:
        repository, _, revision = name.partition("@")
        try:
            snapshot = snapshot_download(
                repository,
                revision=self.pinned(name) or revision or None,
                allow_patterns=MODEL_FILES if self.weights else _SMALL_FILES,
                ignore_patterns=_HUB_EXTRAS,
            )
        except HUB_ERRORS as error:
            if not is_refusal(error):
                raise
            raise ModelNotFoundError(
                f"{name} is not on the hub, or the worker may not read it. Check the name and revision; "
                "a private or gated model needs HF_TOKEN on the worker.",
                field=field,
            ) from error
        folder = Path(snapshot)
        if self.pin(name, folder.name) != folder.name:  # another rank saw an earlier commit first
            return self._from_hub(name, field)
        return ModelSource(repository, folder, folder.name, field)


def check_files(source: ModelSource, *, weights: bool) -> None:
    """transformers follows the paths in a model's own files, wherever they lead."""
    folder = source.folder
    if weights and not any(folder.glob("*.safetensors")):
        raise UnsupportedModelError(
            f"{source.name} has no safetensors weights. Convert it to safetensors.", field=source.field
        )
    for path in [*folder.glob("*config*.json"), *folder.glob("*.index.json"), *folder.glob("special_tokens_map.json")]:
        try:
            named = set(_file_names(json.loads(path.read_bytes())))
        except (ValueError, RecursionError):
            raise UnsupportedModelError(f"The {path.name} of {source.name} is not JSON.", field=source.field) from None
        # Many tokenizers name the file that they were first saved from, which is ignored if it is not there.
        if any(("/" in name and os.path.exists(folder / name)) for name in named):  # noqa: PTH110
            raise UnsupportedModelError(
                f"The {path.name} of {source.name} names a file outside it.", field=source.field
            )


def _file_names(value: object, is_file: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _file_names(inner, is_file or bool(_FILE_KEY.search(key)))
    elif isinstance(value, list):
        for inner in value:
            yield from _file_names(inner, is_file)
    elif is_file and isinstance(value, str):
        yield value


def is_refusal(error: BaseException) -> bool:
    """Whether the hub said no, as opposed to not answering."""
    if isinstance(error, LocalEntryNotFoundError):
        return error.__cause__ is None or is_refusal(error.__cause__)
    if isinstance(error, HfHubHTTPError):
        return error.response.status_code in (400, 401, 403, 404)
    return isinstance(error, HFValidationError | OfflineModeIsEnabled)


def base_name(adapter: ModelSource) -> str:
    try:
        config = json.loads((adapter.folder / ADAPTER_CONFIG).read_bytes())
        if config["peft_type"] != "LORA":
            raise ValueError("only LoRA adapters are supported")
        revision = config.get("revision")
        return check_model_name(config["base_model_name_or_path"] + (f"@{revision}" if revision else ""))
    except (KeyError, TypeError, ValueError) as error:
        raise UnsupportedModelError(
            f"The {ADAPTER_CONFIG} of {adapter.name} must name a LoRA adapter's base model: {error}.",
            field=adapter.field,
        ) from error


def _hash_folder(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted({path for pattern in MODEL_FILES for path in folder.glob(pattern)}):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
