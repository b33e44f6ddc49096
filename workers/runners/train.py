"""Trains, publishes the model, and hands each evaluation to a job of its own."""

import json
import os
from importlib.metadata import version
from typing import Any

from d2po_core.engine.ranks import Ranks
from d2po_core.models.names import JOB_PREFIX
from d2po_core.specs import TrainSpec
from d2po_core.training.inputs import Inputs
from d2po_core.training.run import Trained, train
from d2po_store.datasets import describe
from d2po_store.outcomes import Outcome
from d2po_store.views.jobs import Kind
from workers.host import JobHost
from workers.runners.inputs import fetch_inputs
from workers.runners.papers import put_papers


def run(host: JobHost) -> Outcome | None:
    spec = TrainSpec.model_validate(host.job.spec)
    ranks = Ranks.join()
    if os.environ.get("CUDA_VISIBLE_DEVICES") and ranks.device.type != "cuda":
        host.event("warning", "The job was given GPUs that the worker's PyTorch cannot use, so it trains on the CPU.")
    inputs = fetch_inputs(host, spec)
    trained = train(spec, inputs, host, ranks)
    ranks.gather(None)  # no rank leaves while another still needs it
    if not ranks.is_first:
        return None

    host.progress("storing")
    record = _run_record(host, trained, inputs)
    artifacts: dict[str, Any] = {"model": host.objects.put_folder(host.attempt.key("model"), trained.folder)}
    put_papers(host.objects, artifacts["model"], record)
    if len(trained.data.held_out):
        artifacts["held_out"] = host.attempt.key("held-out.jsonl")
        host.objects.put(artifacts["held_out"], b"".join(row.as_line() for row in trained.data.held_out_records()))
    if trained.held_out_wins:
        artifacts["held_out_wins"] = host.attempt.key("held-out-wins.json")
        host.objects.put(artifacts["held_out_wins"], json.dumps(trained.held_out_wins).encode())
    child = {
        "kind": Kind.EVALUATE.value,
        "model": JOB_PREFIX + host.job.id,
        "resources": spec.resources.one_device().model_dump(),
    }
    child |= spec.model_dump(include={"time_limit_seconds"})
    children = [child | {"evaluation": each.model_dump()} for each in spec.evaluations]
    result: dict[str, Any] = trained.result | {"base_model": record["base_model"], "evaluations": []}
    return Outcome(
        ending="finished", result=result, artifacts=artifacts, children=children if children or spec.export else None
    )


def _run_record(host: JobHost, trained: Trained, inputs: Inputs) -> dict[str, Any]:
    datasets = [
        describe(host.dataset(dataset_id))
        for dataset_id in (trained.spec.dataset, trained.spec.validation_dataset)
        if dataset_id
    ]
    return {
        "format": 1,
        "job": host.job.id,
        "spec": host.job.spec,
        "resolved_spec": trained.spec.model_dump(mode="json"),
        "base_model": inputs.model.describe(),
        "reference_model": inputs.reference and inputs.reference.describe(),
        "datasets": {
            each.id: each.model_dump(include={"name", "sha256", "content_hash", "source"}) for each in datasets
        },
        "versions": {name: version(name) for name in ("d2po", "torch", "transformers", "peft")},
        "result": trained.result,
    }
