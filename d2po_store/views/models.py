"""Stored models, their aliases and their files."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from d2po_core.specs.base import Labels, ModelName, Spec
from d2po_core.specs.datasets import BucketSource
from d2po_store.views.base import View
from d2po_store.views.jobs import File


class ModelImport(Spec):
    bucket: BucketSource = Field(description="Its `key` is the folder that holds the model's files.")
    labels: Labels = Field({}, description="As a job's.")


class StoredModel(View):
    id: str
    name: str = Field(description="What a spec calls it.")
    origin: Literal["trained", "imported"]
    status: Literal["importing", "ready", "failed"]
    error: str | None
    size_bytes: int | None
    model_uri: str | None
    aliases: list[str]
    labels: dict[str, str]
    created_at: datetime


class AliasTarget(Spec):
    model: ModelName = Field(description="`job:ID`, `job:ID@STEP` or another `alias:NAME`.")


class Alias(View):
    name: str
    model: str
    model_uri: str | None = Field(description="Null for a checkpoint.")
    updated_at: datetime


class ModelFile(File):
    sha256: str | None = Field(description="Null for the card, the run record and the manifest.")


class Link(View):
    name: str
    url: str = Field(description="A path on this API that needs no key.")
    storage_url: str | None = Field(description="Presigned for the object store itself, where that is S3.")


class Links(View):
    expires_at: datetime
    archive: str = Field(description="The whole tar, as a path on this API that needs no key.")
    files: list[Link]
