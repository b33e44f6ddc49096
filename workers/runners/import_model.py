"""Copies a model from a registered bucket, so that it cannot change under the jobs that use it."""

import json
from fnmatch import fnmatchcase

from safetensors import SafetensorError, safe_open

from d2po_core.errors import InvalidFileError, ModelNotFoundError, UnsupportedModelError
from d2po_core.models.names import ADAPTER_CONFIG
from d2po_core.models.sources import MODEL_FILES, ModelSource, base_name, check_files
from d2po_core.specs.datasets import BucketSource
from d2po_store.models import MANIFEST, PAPERS, RUN_RECORD
from d2po_store.objects import Folder, Objects
from d2po_store.outcomes import Outcome
from workers.host import JobHost
from workers.runners.papers import put_papers

_FIELD = "bucket.key"


def run(host: JobHost) -> Outcome:
    source, folder = BucketSource(**host.job.spec["bucket"]), host.scratch / "model"
    with host.bucket(source.name, "bucket.name") as bucket:
        wanted = _listing(bucket, source)
        host.check_room(sum(wanted["files"].values()))
        host.progress("fetching")
        bucket.download_folder(wanted, folder)
    model = ModelSource(source.key, folder, host.job.id, _FIELD)
    check_files(model, weights=True)
    _check_weights(model)
    base = {"name": base_name(model)} if ADAPTER_CONFIG in wanted["files"] else None
    host.progress("storing")
    stored = host.objects.put_folder(host.attempt.key("model"), folder)
    record = {"format": 1, "job": host.job.id, "imported_from": source.model_dump(), "base_model": base}
    put_papers(host.objects, stored, record)
    return Outcome(ending="finished", result={"base_model": base}, artifacts={"model": stored})


def _listing(bucket: Objects, source: BucketSource) -> Folder:
    """Only what loads without running code. A folder that d2po exported is held to its manifest."""
    found = {key.removeprefix(f"{source.key}/"): size for key, size in bucket.sizes(source.key).items()}
    manifest = bucket.get(f"{source.key}/{MANIFEST}") if MANIFEST in found else None
    if RUN_RECORD in found and not manifest:
        raise InvalidFileError(f"{source.key} has no {MANIFEST}, so its copying did not finish.", field=_FIELD)
    try:
        checksums = {name: file["sha256"] for name, file in json.loads(manifest)["files"].items()} if manifest else {}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InvalidFileError(f"The {MANIFEST} in {source.key} is not one that d2po wrote.", field=_FIELD) from None
    files = {
        name: size
        for name, size in (dict.fromkeys(checksums, 0) | found).items()
        if "/" not in name and name not in PAPERS and any(fnmatchcase(name, each) for each in MODEL_FILES)
    }
    if not {"config.json", ADAPTER_CONFIG} & files.keys():
        raise ModelNotFoundError(f"Bucket {source.name} has no folder {source.key} with a config.json.", field=_FIELD)
    return {"prefix": source.key, "files": files, "sha256": checksums}


def _check_weights(model: ModelSource) -> None:
    """Finds a copy that is cut short now, and not in the first job that loads it."""
    indices = [json.loads(path.read_bytes()) for path in model.folder.glob("*.safetensors.index.json")]
    shards = {model.folder / name for index in indices for name in index.get("weight_map", {}).values()}
    for path in sorted(shards | set(model.folder.glob("*.safetensors"))):
        try:
            safe_open(path, "numpy")
        except (OSError, SafetensorError):
            raise UnsupportedModelError(
                f"{path.name} is missing, cut short or not safetensors.", field=_FIELD
            ) from None
