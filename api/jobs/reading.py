"""What the routes on a job start from."""

from d2po_store import ledger
from d2po_store.store import Store
from d2po_store.tables import JobRow
from d2po_store.views.jobs import Kind


def read_job(store: Store, job_id: str) -> JobRow:
    with store.read() as session:
        return ledger.get_job(session, job_id)


def evaluations_hint(job: JobRow) -> str:
    if ids := [each["id"] for each in (job.result or {}).get("evaluations", [])]:
        return f"Use this job's evaluation {' or '.join(ids)}."
    return f"This is a {job.status} {job.kind} job." + " Its runs have the evaluations." * (job.kind == Kind.SWEEP)
