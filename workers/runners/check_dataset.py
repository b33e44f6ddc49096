"""Checks an upload and stores its records."""

from d2po_core.data.check import check_dataset
from d2po_store.datasets import upload_key
from d2po_store.ledger import Outcome
from workers.host import JobHost


def run(host: JobHost) -> Outcome:
    upload = host.objects.download(upload_key(host.job.spec["dataset"]), host.scratch / "upload")
    records, key = host.scratch / "records", host.attempt.key("records.jsonl")
    report = check_dataset(upload, records)
    host.objects.put(key, records)
    return Outcome(ending="finished", result=report, artifacts={"records": key})
