"""What lies beside a stored model's weights: its run record, its card, and last its manifest."""

import hashlib
import json
from typing import Any

import yaml

from d2po_core.models import names
from d2po_core.models.names import ADAPTER_CONFIG
from d2po_store.models import MANIFEST, MODEL_CARD, RUN_RECORD
from d2po_store.objects import Folder, Objects


def put_papers(objects: Objects, stored: Folder, record: dict[str, Any]) -> None:
    papers = {RUN_RECORD: _as_json(record).encode(), MODEL_CARD: _card(record, stored).encode()}
    files = {
        name: {"size_bytes": size, "sha256": stored.get("sha256", {}).get(name)}
        for name, size in stored["files"].items()
    }
    for name, content in papers.items():
        objects.put(f"{stored['prefix']}/{name}", content)
        files[name] = {"size_bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    objects.put(f"{stored['prefix']}/{MANIFEST}", _as_json({"format": 1, "files": files}).encode())


def _as_json(value: Any) -> str:
    return json.dumps(value, indent=2) + "\n"


def _quoted(value: Any) -> str:
    """Users' names and rubrics stay text: no line of JSON can close the fence."""
    return f"```json\n{_as_json(value)}```\n"


def _card(record: dict[str, Any], stored: Folder) -> str:
    base = record["base_model"]
    header: dict[str, Any] = {"library_name": "peft" if ADAPTER_CONFIG in stored["files"] else "transformers"}
    header |= {"base_model": base["name"].partition("@")[0]} if base and names.is_on_hub(base["name"]) else {}
    if "imported_from" in record:
        sections = {"Imported from": record["imported_from"]}
    else:
        header |= {
            "pipeline_tag": "text-generation",
            "tags": sorted({"d2po", record["resolved_spec"]["objective"]["name"]}),
        }
        scores = {"held_out": record["result"]["held_out"]}
        scores["evaluations"] = list(map(_headline, record["result"].get("evaluations", [])))
        sections = {
            "Base model": base,
            "Scores": scores,
            "Data": record["datasets"],
            "Resolved spec": record["resolved_spec"],
            "Versions": record["versions"],
        }
    opening = f"---\n{yaml.safe_dump(header)}---\n\n# {record['job']}\n\n`{RUN_RECORD}` has the whole record.\n"
    return opening + "".join(f"\n## {title}\n\n{_quoted(content)}" for title, content in sections.items())


def _headline(evaluation: dict[str, Any]) -> dict[str, Any]:
    metrics = [name.removesuffix("_interval") for name in evaluation if name.endswith("_interval")]
    shown = ("id", "status", "benchmark", *metrics, *(f"{name}_interval" for name in metrics), "gate", "warnings")
    sides = {side: evaluation[side]["name"] for side in ("baseline", "judge") if evaluation.get(side)}
    return {name: evaluation[name] for name in shown if name in evaluation} | sides
