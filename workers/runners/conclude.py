"""Ends a training job once its evaluations have."""

from d2po_core.errors import EvaluationFailedError
from d2po_store import ledger
from d2po_store.ledger import Outcome
from d2po_store.views import Status
from workers.host import JobHost


def run(host: JobHost) -> Outcome:
    children = host.attempt.read(lambda session: ledger.children_of(session, host.job.id))
    evaluations = [
        {"id": child.id, "status": child.status.value, "usage": child.usage, **(child.result or {})}
        for child in children
    ]
    result = (host.job.result or {}) | {"evaluations": evaluations}
    for evaluation in evaluations:
        for warning in evaluation.get("warnings", []):
            host.event("warning", warning, evaluation=evaluation["id"])
    for number, child in enumerate(children):
        if child.status != Status.SUCCEEDED:
            reason = child.error["message"] if child.error else "It was cancelled."
            error = EvaluationFailedError(
                f"The model is trained and can be downloaded, but evaluation {child.id} did not finish. {reason}",
                field=f"evaluations.{number}",
            )
            return Outcome(ending="failed", error=error.describe(), result=result)
    return Outcome(ending="finished", result=result)
