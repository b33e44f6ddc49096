"""Previews a training spec."""

from d2po_core.diagnostics.preview import Previewer
from d2po_core.specs import TrainSpec
from d2po_store.outcomes import Outcome
from d2po_store.placement import Request, gpus_wanted
from d2po_store.seats import connected_workers
from d2po_store.views.diagnostics import Preview
from d2po_store.views.jobs import Queue
from workers.host import JobHost
from workers.runners.inputs import fetch_inputs


def run(host: JobHost) -> Outcome:
    spec = TrainSpec.model_validate(host.job.spec["spec"])
    workers = host.attempt.read(connected_workers)
    has_gpus = gpus_wanted(Request(host.job.id, Queue.MAIN, spec.resources), workers) > 0
    previewer = Previewer(host.scratch, has_gpus, **host.job.spec["options"])
    preview = Preview(id=host.job.id, **previewer.run(spec, fetch_inputs(host, spec, weights=False)))
    key = host.attempt.key("preview.json")
    host.objects.put(key, preview.model_dump_json().encode())
    summary = preview.model_dump(mode="json", exclude={"id", "samples"})
    return Outcome(ending="finished", result=summary, artifacts={"preview": key})
