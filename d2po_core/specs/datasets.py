"""Where a dataset comes from, and how its rows are read."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from d2po_core.models.names import HUB_PART
from d2po_core.specs.base import MAX_COUNT, Identifier, Seed, Spec, conflict

FieldName = Literal[
    "prompt",
    "input",
    "system",
    "history",
    "tools",
    "chosen",
    "rejected",
    "responses",
    "scores",
    "ranks",
    "response",
    "score",
    "completion",
    "messages",
    "label",
    "role",
    "content",
]


def _check_key(key: str) -> str:
    if not key.isprintable() or {"", ".", ".."} & set(key.split("/")):
        raise ValueError("should be a path inside the bucket, such as 'folder/pairs.jsonl'")
    return key


Column = Annotated[str, Field(min_length=1, max_length=255, pattern=r"^[^\x00]*$")]
Key = Annotated[str, Field(max_length=1024), AfterValidator(_check_key)]


class Reading(Spec):
    """How a file's rows are read."""

    fields: dict[FieldName, Column] = Field(
        {}, description="For a layout that is not recognised: our name for a field, to yours. `a.b` reaches inside."
    )
    prompts_only: bool = Field(False, description="Read prompts alone, to evaluate on. Any responses are ignored.")
    skip_malformed: bool = Field(False, description="Leave malformed rows out, where they would make it `invalid`.")


class HubSource(Spec):
    name: str = Field(pattern=rf"^{HUB_PART}/{HUB_PART}$", description="Such as `org/dataset`.")
    config: Identifier | None = Field(None, description="Unset: the dataset's default or only one.")
    split: Identifier = Field("train", description="Such as `train_prefs`.")
    revision: str | None = Field(
        None, pattern=rf"^{HUB_PART}(/{HUB_PART})*$", max_length=255, description="Unset: the main branch."
    )


class BucketSource(Spec):
    name: Identifier = Field(description="One of the operator's `D2PO_BUCKETS`.")
    key: Key = Field(description="The file's path in it.")


class MixPart(Spec):
    dataset: Identifier = Field(description="A dataset's id.")
    weight: float | None = Field(None, gt=0, le=MAX_COUNT, description="Its share of the rows. Unset: by its size.")


class DatasetSource(Reading):
    """A dataset that is not uploaded. Give one of `hub`, `bucket` and `mix`."""

    name: Column | None = Field(None, description="A label. Unset: made from the source.")
    hub: HubSource | None = Field(None, description="A dataset on the Hugging Face hub.")
    bucket: BucketSource | None = Field(None, description="A file in a registered bucket.")
    mix: list[MixPart] | None = Field(None, min_length=1, max_length=64, description="Other datasets to draw from.")
    rows: int | None = Field(None, ge=1, le=MAX_COUNT, description="Of a mix. Unset: as many as the weights allow.")
    seed: Seed = Field(0, description="Decides which rows a mix draws.")

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if sum(source is not None for source in (self.hub, self.bucket, self.mix)) != 1:
            raise ValueError("give one of hub, bucket and mix, or upload a file as multipart/form-data")
        if self.mix and (self.fields or self.skip_malformed or self.prompts_only):
            raise conflict("mix", "Takes no settings for reading, since its parts are already read")
        if self.mix and len({part.weight is None for part in self.mix}) > 1:
            raise conflict("mix", "Give every part a weight, or none")
        if self.rows and not self.mix:
            raise conflict("rows", "Is for a mix")
        return self

    @property
    def label(self) -> str:
        source = f"{self.hub.name}:{self.hub.split}" if self.hub else self.bucket.key if self.bucket else "mix"
        return self.name or source
