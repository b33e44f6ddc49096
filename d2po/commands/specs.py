"""A spec file together with the `--dataset` option."""

from pathlib import Path
from typing import Any

from d2po.commands.shared import connected
from d2po.failures import CommandError
from d2po.spec_files import read_spec
from d2po_core.checksums import checksum
from d2po_core.specs import Reading

_NEED_A_DATASET = ("train", "sweep", "generate")


def spec_with_dataset(file: Path, dataset: str | None, idempotency_key: str | None = None) -> dict[str, Any]:
    spec = read_spec(file)  # a fault in it should not wait for an upload
    if not (dataset or spec.keys() & {"dataset", "steps"}) and spec.get("kind", "train") in _NEED_A_DATASET:
        raise CommandError(f"{file} names no dataset. Give --dataset a file or an id.")
    if dataset and Path(dataset).is_file():
        dataset = _uploaded(Path(dataset), idempotency_key)
    elif dataset and not dataset.startswith(("ds_", "job")):
        raise CommandError(f"--dataset {dataset} is neither a file nor a dataset's id.")
    return read_spec(file, dataset)


def _uploaded(path: Path, idempotency_key: str | None) -> str:
    """The same file stays the same dataset, unless its upload had options or its check did not succeed."""
    with connected() as client:
        uploads = client.datasets(sha256=checksum(path))
        usable = [each.id for each in uploads if each.status != "invalid" and each.reading == Reading()]
        return min(usable) if usable else client.upload(path, idempotency_key=idempotency_key, wait=False).id
