"""Checks that a job's hub models and benchmark files can be fetched, before it reserves a GPU or trains for hours."""

from d2po_core.scoring.assets import assets_of
from d2po_core.specs.kinds import JOB_SPECS
from d2po_store.benchmarks import fetch_asset
from d2po_store.outcomes import Outcome
from workers.host import JobHost
from workers.runners.inputs import look_up_hub_models


def run(host: JobHost) -> Outcome:
    spec = JOB_SPECS.validate_python(host.job.spec["spec"])
    look_up_hub_models(host, spec)
    for evaluation in spec.evaluations_by_path().values():
        for asset in assets_of(evaluation):
            fetch_asset(host.attempt.store, asset, host.scratch)
    return Outcome(ending="finished")
