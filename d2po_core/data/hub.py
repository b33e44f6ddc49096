"""Finds a hub dataset's files for a split.

They go through our own readers. `datasets` would guess column types, which turns an answer of "N/A" into a null, and
would follow any URL or path that a dataset's card names.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from huggingface_hub import HfApi, hf_hub_download

from d2po_core.errors import InvalidDatasetError
from d2po_core.models.sources import HUB_ERRORS, is_refusal
from d2po_core.specs.datasets import HubSource

_DATA_FILE = re.compile(r"(?<!dataset_info)(?<!dataset_infos)\.(parquet|(jsonl?|ndjson|csv|tsv)(\.gz)?)$")
_ANY_SPLIT = "train|training|test|testing|validation|valid|val|dev|eval"


@dataclass(frozen=True)
class HubFiles:
    name: str
    commit: str
    sizes: dict[str, int]

    def download(self, folder: Path) -> Iterator[Path]:
        for file in self.sizes:
            yield Path(hf_hub_download(self.name, file, repo_type="dataset", revision=self.commit, local_dir=folder))


def find_hub_files(source: HubSource) -> HubFiles:
    try:
        info = HfApi().dataset_info(source.name, revision=source.revision, files_metadata=True)
        HfApi().auth_check(source.name, repo_type="dataset")  # a gated dataset describes itself to anyone
    except HUB_ERRORS as error:
        if not is_refusal(error):
            raise
        raise InvalidDatasetError(
            f"{source.name} is not on the hub, or the worker may not read it. Check the name and revision; "
            "a private or gated dataset needs HF_TOKEN on the worker.",
            field="hub.name",
        ) from error
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or [] if _DATA_FILE.search(file.rfilename)}
    config = _config(source, (info.card_data and info.card_data.get("configs")) or [])
    names = _declared(source, config, sorted(sizes)) if config.get("data_files") else _by_name(source, config, sizes)
    if not names:
        raise InvalidDatasetError(
            f"{source.name} has no JSON, Parquet or CSV file for the split '{source.split}'. "
            f"Its data files are {sorted(sizes)[:10]}.",
            field="hub.split",
        )
    return HubFiles(source.name, str(info.sha), {name: sizes[name] for name in names})


def _config(source: HubSource, declared: list[dict[str, Any]]) -> dict[str, Any]:
    """Where the card declares none, a config is a folder."""
    if not declared:
        return {"data_dir": source.config} if source.config not in (None, "default") else {}
    configs = {config.get("config_name", "default"): config for config in declared}
    default = next((name for name, config in configs.items() if config.get("default") or len(configs) == 1), "default")
    if (source.config or default) not in configs:
        raise InvalidDatasetError(f"Choose one of {source.name}'s configs: {list(configs)[:20]}.", field="hub.config")
    return configs[source.config or default]


def _declared(source: HubSource, config: dict[str, Any], names: list[str]) -> list[str]:
    splits: dict[str, list[str]] = {}
    for entry in _as_list(config["data_files"]):
        split, patterns = (entry["split"], entry["path"]) if isinstance(entry, dict) else ("train", entry)
        splits.setdefault(split, []).extend(_as_list(patterns))
    if source.split not in splits:
        raise InvalidDatasetError(f"Choose one of {source.name}'s splits: {list(splits)[:20]}.", field="hub.split")
    paths = [PurePosixPath(config.get("data_dir") or "", pattern) for pattern in splits[source.split]]
    return [name for name in names if any(_matches(name, path) for path in paths)]


def _matches(name: str, pattern: PurePosixPath) -> bool:
    """Only `**` reaches into folders."""
    if "**" in str(pattern):
        return fnmatchcase(name, str(pattern).replace("**/", "*"))
    return PurePosixPath("/", name).match(f"/{pattern}")


def _by_name(source: HubSource, config: dict[str, Any], sizes: dict[str, int]) -> list[str]:
    """By the hub's convention: a split's name stands in its files' paths, and files with none are all `train`."""
    names = [name for name in sorted(sizes) if PurePosixPath(name).is_relative_to(config.get("data_dir") or "")]

    def naming(split: str) -> list[str]:
        return [name for name in names if re.search(rf"(^|[/._-])({split})([/.-]|_?\d)", name)]

    if found := naming(re.escape(source.split)):
        return found
    has_splits = any(re.search(rf"(^|[/._-])({_ANY_SPLIT})[\W\d_]", name) for name in names)
    return names if source.split == "train" and not has_splits else []


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
