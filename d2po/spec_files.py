"""Reads a spec from a JSON or YAML file."""

import json
from pathlib import Path
from typing import Any

import yaml

from d2po.failures import CommandError


def read_spec(path: Path, dataset: str | None = None) -> dict[str, Any]:
    """`dataset` replaces the file's. In a pipeline it serves the steps that name none."""
    try:
        # YAML would refuse the tabs with which JSON may be indented.
        spec = (json.loads if path.suffix.lower() == ".json" else yaml.safe_load)(path.read_bytes())
        spec = json.loads(json.dumps(spec, allow_nan=False, default=str))  # as it will travel
    except (ValueError, yaml.YAMLError) as error:
        raise CommandError(f"{path} cannot be read: {error}") from None
    if not isinstance(spec, dict):
        raise CommandError(f"{path} must hold an object, with at least `model` and `dataset`.")
    for each in steps_of(spec).values() if dataset else ():
        if each.get("kind") != "evaluate":
            each.setdefault("dataset", dataset)
    return spec | ({"dataset": dataset} if dataset and "steps" not in spec else {})


def steps_of(spec: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Of a pipeline. Any other spec has none."""
    steps = spec.get("steps", {})
    if "steps" in spec and not (
        len(spec) == 1 and isinstance(steps, dict) and all(isinstance(each, dict) for each in steps.values())
    ):
        raise CommandError("A pipeline has only `steps`, which gives each spec a name.")
    return dict(steps)
