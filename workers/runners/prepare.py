"""Does once, before a sweep's runs start, what each of them would do alike."""

from d2po_core.engine.ranks import Ranks
from d2po_core.specs import TrainSpec
from d2po_core.training.run import fill_caches
from d2po_store.outcomes import Outcome
from workers.host import JobHost
from workers.runners.inputs import fetch_inputs


def run(host: JobHost) -> Outcome | None:
    specs, ranks = list(map(TrainSpec.model_validate, host.job.spec["runs"])), Ranks.join()
    result = fill_caches(specs, fetch_inputs(host, specs[0]), host, ranks)
    ranks.gather(None)  # no rank leaves while another still needs it
    return Outcome(ending="finished", result=result) if ranks.is_first else None
