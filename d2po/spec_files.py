"""Reads a spec from a JSON or YAML file."""

import json
from pathlib import Path
from typing import Any

import yaml

from d2po.failures import CommandError


def read_spec(path: Path, dataset: str | None = None) -> dict[str, Any]:
    """`dataset` replaces the file's."""
    try:
        # YAML would refuse the tabs with which JSON may be indented.
        spec = (json.loads if path.suffix.lower() == ".json" else yaml.safe_load)(path.read_bytes())
        spec = json.loads(json.dumps(spec, allow_nan=False, default=str))  # as it will travel
    except (ValueError, yaml.YAMLError) as error:
        raise CommandError(f"{path} cannot be read: {error}") from None
    if not isinstance(spec, dict):
        raise CommandError(f"{path} must hold an object, with at least `model` and `dataset`.")
    return spec | ({"dataset": dataset} if dataset else {})
