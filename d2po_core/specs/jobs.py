"""The kinds of job that a user submits."""

from typing import Annotated, Literal, Self

from pydantic import Field, Tag, model_validator

from d2po_core.models.names import job_id
from d2po_core.specs.base import Identifier, ModelName, Seed, Spec, chosen_by, conflict
from d2po_core.specs.evaluation import Evaluation
from d2po_core.specs.objectives import D2PO, OBJECTIVE_NAMES, Objective, uses_reference
from d2po_core.specs.training import Resources, Training

TextFormat = Literal["auto", "chat", "raw"]


class ModelJob(Spec):
    """A job that runs a model on a dataset."""

    model: ModelName = Field(description="A hub name, `name@revision`, `job:ID`, or a folder under an allowed root.")
    chat_template: Identifier | None = Field(None, description="A registered template, in place of the tokenizer's.")
    text_format: TextFormat = Field(
        "auto", description="Whether rows of three plain strings are chat turns or raw text. `auto` looks at the rows."
    )
    resources: Resources = Field(Resources(), description="Where the job may run.")

    def model_names(self) -> dict[str, str]:
        """Every model that the job loads, by the field that names it."""
        return self._given("model", "reference_model")

    def dataset_ids(self) -> dict[str, str]:
        return self._given("dataset", "validation_dataset")

    def _given(self, *fields: str) -> dict[str, str]:
        return {field: value for field in fields if (value := getattr(self, field, None))}


class TrainSpec(ModelJob):
    """A training job."""

    kind: Literal["train"] = "train"
    reference_model: ModelName | None = Field(None, description="Unset: `model` as it is before training.")
    dataset: Identifier = Field(description="The id of a dataset.")
    validation_dataset: Identifier | None = Field(None, description="Held-out pairs, in place of a split.")
    objective: Objective = Field(D2PO(), description=f"What is optimised, by `name`: {', '.join(OBJECTIVE_NAMES)}.")
    training: Training = Field(Training(), description="How the weights are updated.")
    evaluations: list[Evaluation] = Field([], max_length=16, description="Run after training, each as its own job.")

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        lora = self.training.lora
        spread = self.resources.nodes > 1 or (self.resources.gpus or 1) > 1 or self.training.offload_optimizer
        if self.evaluations and not (self.validation_dataset or self.training.validation_fraction):
            raise conflict("evaluations", "Need a validation_dataset or a training.validation_fraction above 0")
        if self.validation_dataset == self.dataset:
            raise conflict("validation_dataset", "Is the training dataset, so nothing would be held out")
        if self.reference_model and not uses_reference(self.objective):
            raise conflict("reference_model", "Has no use, since this objective takes no reference")
        if lora and lora.quantize and spread:
            raise conflict("training.lora.quantize", "Runs on one device, without training.offload_optimizer")
        return self

    def model_names(self) -> dict[str, str]:
        judges = {f"evaluations.{i}.judge.model": each.judge.model for i, each in enumerate(self.evaluations)}
        return super().model_names() | {field: name for field, name in judges.items() if name}


class AnalyzeSpec(ModelJob):
    """The paper's diagnostics. With a `model` of `job:ID`, what is unset is taken from that job."""

    kind: Literal["analyze"]
    reference_model: ModelName | None = Field(None, description="The model before training.")
    dataset: Identifier | None = Field(None, description="The pairs to score.")
    max_pairs: int = Field(1000, ge=1, le=100_000, description="The size of the sample.")
    max_length: int = Field(2048, ge=8, le=2**20, description="Tokens of a prompt plus one response.")
    objective: D2PO | None = Field(None, description="The D2PO loss to set against DPO's, at the same `beta`.")
    precision: Literal["auto", "bf16", "fp32"] = Field("auto", description="Of both models' forward passes.")
    seed: Seed = Field(0, description="Decides the sample.")

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        for field in ("reference_model", "dataset"):
            if not getattr(self, field) and not job_id(self.model):
                raise conflict(field, "Is required unless the model is job:ID")
        if self.resources.nodes > 1 or (self.resources.gpus or 1) > 1:
            raise conflict("resources", "An analysis runs on one device")
        return self


JOB_KINDS = ("train", "analyze")
JobSpec = Annotated[
    Annotated[TrainSpec, Tag("train")] | Annotated[AnalyzeSpec, Tag("analyze")], chosen_by("kind", *JOB_KINDS)
]
