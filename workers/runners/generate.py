"""Samples and scores a model's answers, and stores them as a dataset."""

from d2po_core.generation.on_policy import Sampling
from d2po_core.specs.on_policy import GenerateSpec
from d2po_store.outcomes import Outcome
from workers.host import JobHost
from workers.runners.cast import Cast
from workers.runners.local_models import local_writer


def run(host: JobHost) -> Outcome:
    host.progress("fetching")
    spec = GenerateSpec.model_validate(host.job.spec)
    cast, prompts, records = Cast(host, spec.max_cost), host.fetch_records(spec.dataset), host.scratch / "records"
    spec, writer = local_writer(host, spec, spec.model, "model", prompts)
    host.resolved(spec.model_dump(mode="json"))
    result = Sampling(spec, writer, cast.judge(spec.judge, "judge"), cast.replies).run(prompts, records)
    host.objects.put(key := host.attempt.key("records.jsonl"), records)
    return host.finished(result, artifacts={"records": key})
