"""Writes reference.md from the declarations that the service itself uses: `python docs/write_reference.py`."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from d2po_core.judging.servers import Server
from d2po_core.specs import (
    datasets,
    evaluation,
    jobs,
    kinds,
    model_job,
    objectives,
    on_policy,
    sweeps,
    tournaments,
    training,
)
from d2po_store.settings import Settings
from d2po_store.views.access import Limits

PAGE = Path(__file__).with_name("reference.md")
SECTIONS: dict[str, type[BaseModel]] = {
    "Every job": model_job.ModelJob,
    "A training spec": jobs.TrainSpec,
    **{f"`objective`, named `{each.model_fields['name'].default}`": each for each in objectives.OBJECTIVES},
    "`training`": training.Training,
    "`training.lora`": training.Lora,
    "`export`": jobs.Export,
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
    "A generation spec": on_policy.GenerateSpec,
    "A sweep spec": sweeps.SweepSpec,
    "A tournament spec": tournaments.TournamentSpec,
    "A sweep's `tournament`": sweeps.FinalTournament,
    "A pipeline": kinds.Pipeline,
    "A dataset's source": datasets.DatasetSource,
    "`hub`": datasets.HubSource,
    "`bucket`": datasets.BucketSource,
    "Each of `mix`": datasets.MixPart,
    "A project's limits": Limits,
    "The operator's settings": Settings,
    "Each of `D2PO_JUDGES` and `D2PO_SCORERS`": Server,
}
_EXTENDS = {sweeps.SweepSpec: jobs.TrainSpec, sweeps.FinalTournament: tournaments.Tournament}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def _values(schema: dict[str, Any]) -> str:
    schema = schema.get("anyOf", [schema])[0]
    choices = [f"`{choice}`" for choice in schema.get("enum", [schema["const"]] if "const" in schema else [])]
    bounds = [f"{sign} {schema[name]:,.10g}" for name, sign in _BOUNDS.items() if name in schema]
    return ", ".join(choices or [schema.get("type", "object"), *bounds])


def _stated_elsewhere(model: type[BaseModel]) -> set[str]:
    base = _EXTENDS.get(model, model_job.ModelJob)
    return base.model_fields.keys() - {"kind"} if model is not base and issubclass(model, base) else set()


def render() -> str:
    lines = ["# Reference", "", "Written by `python docs/write_reference.py`. Unknown fields in a spec are refused."]
    for title, model in SECTIONS.items():
        note = {
            sweeps.SweepSpec: "A training spec's fields, and:",
            sweeps.FinalTournament: "A tournament's settings, and:",
        }
        lines += ["", f"## {title}", "", *([note[model], ""] if model in note else [])]
        lines += ["| Name | Values | Default | Meaning |", "|---|---|---|---|"]
        for name, schema in model.model_json_schema()["properties"].items():
            if name in _stated_elsewhere(model):
                continue
            field = model.model_fields[name]
            default = "{}" if isinstance(field.default, BaseModel) else json.dumps(schema.get("default"))
            label = f"D2PO_{name.upper()}" if model is Settings else name
            cells = [f"`{label}`", _values(schema), "required" if field.is_required() else f"`{default}`"]
            lines.append(f"| {' | '.join(cells)} | {field.description or ''} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
