"""What all jobs share."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from d2po_core.judging.servers import ServerKind
from d2po_core.specs.base import (
    Identifier,
    Labels,
    Priority,
    Spec,
    conflict,
)
from d2po_core.specs.evaluation import Evaluation
from d2po_core.specs.training import Precision, Resources

AnsweringPrecision = Annotated[Precision, Field(description="For `job:ID`, `auto` is that of training.")]
TextFormat = Literal["auto", "chat", "raw"]
MODEL_NAMES = "A hub name, `name@revision`, `job:ID`, `job:ID@STEP`, `alias:NAME`, or a folder under an allowed root."
_KINDS_OF_NAME = {
    **dict.fromkeys(("model", "models", "reference_model", "reward_model", "base_model"), "model"),
    **dict.fromkeys(("dataset", "validation_dataset", "prompts"), "dataset"),
    **{
        "server": ServerKind.JUDGE,
        "servers": ServerKind.JUDGE,
        "scorer": ServerKind.SCORER,
        "style_pool": "evaluation",
        "answers": "answers",
        "chat_template": "template",
        "bucket": "bucket",
    },
}


class ModelJob(Spec):
    """A job that runs a model on a dataset."""

    chat_template: Identifier | None = Field(None, description="A registered template, in place of the tokenizer's.")
    text_format: TextFormat = Field(
        "auto", description="Whether rows of three plain strings are chat turns or raw text. `auto` looks at the rows."
    )
    resources: Resources = Field(Resources(), description="Where the job may run.")
    priority: Priority = Field(0, description="Higher starts sooner. It never stops a job that runs.")
    labels: Labels = Field({}, description="Your own names and values, to find the job by.")
    time_limit_seconds: float | None = Field(
        None, gt=0, description="Of running, over all attempts. Then the job checkpoints and fails, and can be resumed."
    )

    def names(self) -> Iterator[tuple[str, str, str]]:
        """Everything outside itself that the spec names: its kind, the field that names it, and the name."""
        return _names(self, "")

    def renamed(self, meanings: Mapping[str, str]) -> Self:
        """With what aliases and steps stand for."""

        def replaced(value: Any) -> Any:
            if isinstance(value, dict):
                return {field: inner if field == "labels" else replaced(inner) for field, inner in value.items()}
            if isinstance(value, list):
                return list(map(replaced, value))
            return meanings.get(value, value) if isinstance(value, str) else value

        return self.model_validate(replaced(self.model_dump(mode="json")))

    def budgeted_parts(self) -> dict[str, Spec]:
        """Those that may have a `max_cost`, by the prefix of their fields."""
        return {f"{path}.": evaluation for path, evaluation in self.evaluations_by_path().items()}

    def evaluations_by_path(self) -> dict[str, Evaluation]:
        return {}


class OneDeviceJob(ModelJob):
    @model_validator(mode="after")
    def _asks_for_one_device(self) -> Self:
        if self.resources.is_spread:
            raise conflict("resources", "This kind of job runs on one device")
        return self


def _names(value: Any, path: str, kind: str | None = None) -> Iterator[tuple[str, str, str]]:
    if isinstance(value, Spec):
        for field, inner in value:
            yield from _names(inner, f"{path}.{field}", _KINDS_OF_NAME.get(field))
    elif isinstance(value, list):
        for number, inner in enumerate(value):
            yield from _names(inner, f"{path}.{number}", kind)
    elif kind and value:
        yield kind, path[1:], value
