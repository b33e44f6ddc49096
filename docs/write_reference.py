"""Writes reference.md from the declarations that the service itself uses: `python docs/write_reference.py`."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from d2po_core.judging.servers import Server
from d2po_core.specs import datasets, evaluation, jobs, objectives, training
from d2po_store.settings import Settings

PAGE = Path(__file__).with_name("reference.md")
SECTIONS: dict[str, type[BaseModel]] = {
    "A training spec": jobs.TrainSpec,
    **{f"`objective`, named `{each.model_fields['name'].default}`": each for each in objectives.OBJECTIVES},
    "`training`": training.Training,
    "`training.lora`": training.Lora,
    "`resources`": training.Resources,
    "An evaluation spec": jobs.EvaluateSpec,
    **{
        f"An evaluation whose `benchmark` is `{name}`": each
        for name, each in zip(evaluation.BENCHMARKS, evaluation.EVALUATIONS, strict=True)
    },
    "An evaluation's `baseline`": evaluation.Baseline,
    "An evaluation's `gate`": evaluation.Gate,
    "An evaluation's `judge`": evaluation.JudgeChoice,
    "An analysis spec": jobs.AnalyzeSpec,
    "A dataset's source": datasets.DatasetSource,
    "`hub`": datasets.HubSource,
    "`bucket`": datasets.BucketSource,
    "Each of `mix`": datasets.MixPart,
    "The operator's settings": Settings,
    "Each of `D2PO_JUDGES` and `D2PO_SCORERS`": Server,
}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def _values(schema: dict[str, Any]) -> str:
    schema = schema.get("anyOf", [schema])[0]
    choices = [f"`{choice}`" for choice in schema.get("enum", [schema["const"]] if "const" in schema else [])]
    bounds = [f"{sign} {schema[name]:,.10g}" for name, sign in _BOUNDS.items() if name in schema]
    return ", ".join(choices or [schema.get("type", "object"), *bounds])


def render() -> str:
    lines = ["# Reference", "", "Written by `python docs/write_reference.py`. Unknown fields in a spec are refused."]
    for title, model in SECTIONS.items():
        lines += ["", f"## {title}", "", "| Name | Values | Default | Meaning |", "|---|---|---|---|"]
        for name, schema in model.model_json_schema()["properties"].items():
            field = model.model_fields[name]
            default = "{}" if isinstance(field.default, BaseModel) else json.dumps(schema.get("default"))
            label = f"D2PO_{name.upper()}" if model is Settings else name
            cells = [f"`{label}`", _values(schema), "required" if field.is_required() else f"`{default}`"]
            lines.append(f"| {' | '.join(cells)} | {field.description or ''} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
