"""Evaluates the model that the parent job trained."""

import json

from d2po_core.data.records import read_records
from d2po_core.errors import InvalidSpecError
from d2po_core.evaluation.judges import JudgeServer
from d2po_core.evaluation.run import Evaluator
from d2po_core.models.names import JOB_PREFIX
from d2po_core.models.sources import ModelSource
from d2po_core.specs import Evaluation, TrainSpec
from d2po_store import ledger
from d2po_store.ledger import Outcome
from workers.host import JobHost
from workers.runners.inputs import model_finder


def run(host: JobHost) -> Outcome:
    spec = Evaluation.model_validate({name: host.job.spec[name] for name in Evaluation.model_fields})
    parent = host.attempt.read(lambda session: ledger.get_job(session, str(host.job.parent_id)))
    training = TrainSpec.model_validate(parent.resolved_spec)
    host.progress("fetching")
    finder = model_finder(host)
    judge: JudgeServer | ModelSource
    if spec.judge.model:
        judge = finder.find(spec.judge.model, "judge.model")
        identity = {"model": judge.name, "version": judge.version}
    elif spec.judge.server in host.settings.judges:
        judge = host.settings.judges[spec.judge.server]
        identity = {"server": spec.judge.server, "model": judge.model}
    else:
        raise InvalidSpecError(f"The worker's D2PO_JUDGES has no judge {spec.judge.server}.", field="judge.server")
    held_out = list(read_records(host.objects.download(parent.artifacts["held_out"], host.scratch / "held-out")))

    evaluator = Evaluator(spec, training.training.precision, training.text_format, host.scratch, host)
    result, rows = evaluator.run(finder.find(JOB_PREFIX + parent.id), finder.find(training.model), judge, held_out)
    for warning in result["warnings"]:
        host.event("warning", warning)
    key = host.attempt.key("comparisons.jsonl")
    host.objects.put(key, "".join(json.dumps(row) + "\n" for row in rows).encode())
    return Outcome(ending="finished", result={"judge": identity, **result}, artifacts={"comparisons": key})
