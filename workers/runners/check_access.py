"""Checks that a job's hub models and benchmark files can be fetched, before it reserves a GPU or trains for hours."""

from contextlib import suppress

import httpx
from huggingface_hub import constants

from d2po_core.models import names
from d2po_core.models.sources import HUB_ERRORS
from d2po_core.scoring.assets import assets_of
from d2po_core.specs.jobs import JOB_SPECS
from d2po_store.benchmarks import fetch_asset
from d2po_store.outcomes import Outcome
from workers.host import JobHost
from workers.runners.inputs import model_finder


def run(host: JobHost) -> Outcome:
    spec = JOB_SPECS.validate_python(host.job.spec["spec"])
    finder = model_finder(host, weights=False)
    for kind, field, name in spec.names():
        # Offline, only the cache of the worker that runs the job can tell.
        if kind == "model" and names.is_on_hub(name) and not constants.HF_HUB_OFFLINE:
            with suppress(*HUB_ERRORS, httpx.HTTPError):  # a hub that is down has not said no
                finder.find(name, field)
    for evaluation in spec.evaluations_by_path().values():
        for asset in assets_of(evaluation):
            fetch_asset(host.attempt.store, asset, host.scratch)
    return Outcome(ending="finished")
