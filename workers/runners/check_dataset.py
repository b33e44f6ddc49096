"""Gets a dataset's files from wherever they are, checks them, and stores the records."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from d2po_core.data.check import check_dataset
from d2po_core.data.mix import mix_datasets
from d2po_core.errors import InvalidDatasetError
from d2po_core.specs import DatasetSource, Reading
from d2po_core.specs.datasets import BucketSource, HubSource
from d2po_store.layout import upload_key
from d2po_store.outcomes import Outcome
from workers.host import JobHost


def run(host: JobHost) -> Outcome:
    spec, records = host.job.spec, host.scratch / "records"
    source = DatasetSource.model_validate(spec["source"]) if "source" in spec else None
    if source is None:
        upload = host.objects.download(upload_key(spec["dataset"]), host.scratch / "upload")
        report = check_dataset([upload], records, Reading.model_validate(spec.get("reading", {})))
    elif source.hub:
        report = _check_import(*_from_hub(host, source.hub), records, source)
    elif source.bucket:
        report = _check_import(*_from_bucket(host, source.bucket), records, source)
    else:
        report = mix_datasets(source, [host.fetch_records(part.dataset) for part in source.mix or []], records)
    host.check_room(records.stat().st_size)
    key = host.attempt.key("records.jsonl")
    host.objects.put(key, records)
    return Outcome(ending="finished", result=report, artifacts={"records": key})


def _check_import(files: list[Path], origin: dict[str, Any], records: Path, reading: Reading) -> dict[str, Any]:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    described = {"source": origin, "sha256": digest.hexdigest(), "size_bytes": sum(p.stat().st_size for p in files)}
    return check_dataset(files, records, reading) | described


def _check_size(host: JobHost, sizes: Iterable[int], field: str) -> None:
    if (size := sum(sizes)) > (limit := host.settings.max_upload_bytes):
        raise InvalidDatasetError(f"The source has {size:,} bytes, which is over the limit of {limit:,}.", field=field)


def _from_hub(host: JobHost, source: HubSource) -> tuple[list[Path], dict[str, Any]]:
    from d2po_core.data.hub import find_hub_files  # uploads are spared the hub client's start-up time

    found = find_hub_files(source)
    _check_size(host, found.sizes.values(), "hub")
    origin = source.model_dump() | {"revision": found.commit, "files": list(found.sizes)}
    return list(found.download(host.scratch / "hub")), {"hub": origin}


def _from_bucket(host: JobHost, source: BucketSource) -> tuple[list[Path], dict[str, Any]]:
    with host.bucket(source.name, "bucket.name") as bucket:
        if (size := bucket.size(source.key)) is None:
            raise InvalidDatasetError(f"Bucket {source.name} has no readable file {source.key}.", field="bucket.key")
        _check_size(host, [size], "bucket")
        return [bucket.download(source.key, host.scratch / "file")], {"bucket": source.model_dump()}
