"""The jobs that train, analyse or evaluate one model."""

from typing import Literal, Self

from pydantic import Field, model_validator

from d2po_core.models.names import is_stored
from d2po_core.specs.base import (
    DatasetName,
    Identifier,
    ModelName,
    Seed,
    Spec,
    conflict,
)
from d2po_core.specs.datasets import Key
from d2po_core.specs.evaluation import Capabilities, Custom, Evaluation, check_one_of
from d2po_core.specs.model_job import MODEL_NAMES, AnsweringPrecision, ModelJob, OneDeviceJob
from d2po_core.specs.objectives import D2PO, OBJECTIVE_NAMES, Objective, uses_reference
from d2po_core.specs.training import Precision, Training


class Export(Spec):
    """A copy of the finished model, in the folder `PREFIX/JOB_ID`."""

    bucket: Identifier = Field(description="One of the operator's `D2PO_BUCKETS`.")
    prefix: Key = Field("models", description="A folder in it.")


class TrainSpec(ModelJob):
    """A training job."""

    kind: Literal["train"] = "train"
    model: ModelName = Field(description=MODEL_NAMES)
    reference_model: ModelName | None = Field(None, description="Unset: `model` as it is before training.")
    dataset: DatasetName = Field(description="The id of a dataset, or of a `generate` job.")
    validation_dataset: DatasetName | None = Field(None, description="Held-out pairs, in place of a split.")
    objective: Objective = Field(D2PO(), description=f"What is optimised, by `name`: {', '.join(OBJECTIVE_NAMES)}.")
    training: Training = Field(Training(), description="How the weights are updated.")
    evaluations: list[Evaluation] = Field([], max_length=16, description="Run after training, each as its own job.")
    export: Export | None = Field(None, description="Where to copy the model once the job has succeeded.")

    def evaluations_by_path(self) -> dict[str, Evaluation]:
        return {f"evaluations.{number}": evaluation for number, evaluation in enumerate(self.evaluations)}

    @property
    def evaluates_held_out(self) -> bool:
        return any(isinstance(evaluation, Custom) and not evaluation.prompts for evaluation in self.evaluations)

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        lora = self.training.lora
        spread = self.resources.is_spread or self.training.offload_optimizer
        if self.evaluates_held_out and not (self.validation_dataset or self.training.validation_fraction):
            raise conflict("evaluations", "Need a validation_dataset or a training.validation_fraction above 0")
        if self.validation_dataset == self.dataset:
            raise conflict("validation_dataset", "Is the training dataset, so nothing would be held out")
        if self.reference_model and not uses_reference(self.objective):
            raise conflict("reference_model", "Has no use, since this objective takes no reference")
        if lora and lora.quantize and spread:
            raise conflict("training.lora.quantize", "Runs on one device, without training.offload_optimizer")
        return self


class AnalyzeSpec(OneDeviceJob):
    """The paper's diagnostics. With a `model` of `job:ID`, what is unset is taken from that job."""

    kind: Literal["analyze"]
    model: ModelName = Field(description=MODEL_NAMES)
    reference_model: ModelName | None = Field(None, description="The model before training.")
    dataset: DatasetName | None = Field(None, description="The pairs to score.")
    max_pairs: int = Field(1000, ge=1, le=100_000, description="The size of the sample.")
    max_length: int = Field(2048, ge=8, le=2**20, description="Tokens of a prompt plus one response.")
    objective: D2PO | None = Field(None, description="The D2PO loss to set against DPO's, at the same `beta`.")
    precision: Precision = Field("auto", description="Of both models' forward passes. `auto` is fp32 if they fit.")
    seed: Seed = Field(0, description="Decides the sample.")

    def inherited_fields(self) -> list[str]:
        """Those that are unset, and that only the job which trained the model can fill."""
        return [field for field in ("reference_model", "dataset") if not getattr(self, field)]

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.inherited_fields() and not is_stored(self.model):
            raise conflict(self.inherited_fields()[0], "Is required unless the model is job:ID")
        return self


class EvaluateSpec(OneDeviceJob):
    """One benchmark. Give one of `model`, `server` and `answers`."""

    kind: Literal["evaluate"]
    model: ModelName | None = Field(None, description=MODEL_NAMES)
    server: Identifier | None = Field(None, description="A server in `D2PO_JUDGES` to evaluate.")
    answers: Identifier | None = Field(None, description="The id of uploaded answers to evaluate.")
    evaluation: Evaluation = Field(description="The benchmark and its settings.")
    precision: AnsweringPrecision = "auto"

    def evaluations_by_path(self) -> dict[str, Evaluation]:
        return {"evaluation": self.evaluation}

    def inherited_fields(self) -> list[str]:
        evaluation = self.evaluation
        is_gated_change = isinstance(evaluation, Capabilities) and evaluation.gate
        fields = ("prompts", "baseline") if isinstance(evaluation, Custom) else ("base_model",) * bool(is_gated_change)
        return [f"evaluation.{field}" for field in fields if not getattr(evaluation, field)]

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        check_one_of(self, "model", "server", "answers")
        if isinstance(self.evaluation, Capabilities) and not self.model:
            raise conflict("model", "Is required for the capability checks")
        if self.inherited_fields() and not is_stored(self.model or ""):
            raise conflict(self.inherited_fields()[0], "Is required unless the model is job:ID")
        return self
