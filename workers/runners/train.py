"""Trains, publishes the model, and hands each evaluation to a job of its own."""

import json
import os
from importlib.metadata import version
from typing import Any

from d2po_core.engine.ranks import Ranks
from d2po_core.specs import TrainSpec
from d2po_core.training.run import Inputs, Trained, train
from d2po_store.ledger import Outcome
from d2po_store.tables import DatasetRow
from d2po_store.views import Kind
from workers.host import JobHost
from workers.runners.models import model_finder

RUN_RECORD = "d2po_run.json"


def run(host: JobHost) -> Outcome | None:
    spec = TrainSpec.model_validate(host.job.spec)
    ranks = Ranks.join()
    if os.environ.get("CUDA_VISIBLE_DEVICES") and ranks.device.type != "cuda":
        host.event("warning", "The job was given GPUs that the worker's PyTorch cannot use, so it trains on the CPU.")
    host.progress("fetching")
    finder = model_finder(host)
    datasets = [host.dataset(name) for name in (spec.dataset, spec.validation_dataset) if name]
    inputs = Inputs(
        model=finder.find(spec.model),
        reference=finder.find(spec.reference_model, "reference_model") if spec.reference_model else None,
        records=host.fetch_records(datasets[0]),
        validation_records=host.fetch_records(datasets[1]) if spec.validation_dataset else None,
    )
    trained = train(spec, inputs, host, ranks)
    ranks.gather(None)  # no rank leaves while another still needs it
    if not ranks.is_first:
        return None

    host.progress("storing")
    record = _run_record(host, trained, inputs, datasets)
    (trained.folder / RUN_RECORD).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    artifacts: dict[str, Any] = {"model": host.objects.put_folder(host.attempt.key("model"), trained.folder)}
    if spec.evaluations:
        artifacts["held_out"] = host.attempt.key("held-out.jsonl")
        host.objects.put(artifacts["held_out"], b"".join(row.as_line() for row in trained.data.held_out_records()))
    # An evaluation takes one device of the kind that trained, and leaves the rest to other jobs.
    resources = spec.resources.model_dump() | {"nodes": 1, "gpus": 0 if spec.resources.gpus == 0 else None}
    children = [{"kind": Kind.EVALUATE.value, "resources": resources, **each.model_dump()} for each in spec.evaluations]
    result: dict[str, Any] = trained.result | {"base_model": record["base_model"], "evaluations": []}
    return Outcome(ending="finished", result=result, artifacts=artifacts, children=children)


def _run_record(host: JobHost, trained: Trained, inputs: Inputs, datasets: list[DatasetRow]) -> dict[str, Any]:
    return {
        "format": 1,
        "job": host.job.id,
        "spec": host.job.spec,
        "resolved_spec": trained.spec.model_dump(mode="json"),
        "base_model": inputs.model.describe(),
        "reference_model": inputs.reference and inputs.reference.describe(),
        "datasets": {dataset.id: {"name": dataset.name, "sha256": dataset.sha256} for dataset in datasets},
        "versions": {name: version(name) for name in ("d2po", "torch", "transformers", "peft")},
        "result": trained.result,
    }
