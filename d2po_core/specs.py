"""What a user can ask for. One declaration serves the API, the runner, the client and the docs."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import InitErrorDetails

from d2po_core.models.names import check_model_name

Identifier = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=64)]
ModelName = Annotated[str, Field(max_length=1024), AfterValidator(check_model_name)]
MAX_COUNT = 10**9


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        """Pydantic would read it as 1, and YAML writes it for `yes` and `on`."""
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise ValueError("Should not be true or false")
        return value


def _conflict(field: str, message: str) -> ValidationError:
    """A fault between fields, laid at one of them."""
    fault = InitErrorDetails(
        type="value_error", loc=tuple(field.split(".")), input=None, ctx={"error": ValueError(message)}
    )
    return ValidationError.from_exception_data("TrainSpec", [fault])


class PairwiseObjective(Spec):
    beta: float = Field(0.1, gt=0, description="Scale of the reward margin. Lower lets the model move further.")
    reference_free: bool = Field(False, description="Use the policy's log-probabilities alone, with no reference.")


class D2PO(PairwiseObjective):
    """DPO whose token rewards decay with their position."""

    name: Literal["d2po"] = "d2po"
    gamma: float = Field(0.98, gt=0, le=1, description="Token t of a response weighs gamma^t. 1 is DPO.")
    decay: Literal["exponential"] = Field("exponential", description="The shape of the decay.")
    origin: Literal["response", "prompt"] = Field(
        "response", description="Whether t counts from the response's first token or the prompt's."
    )
    tail_tolerance: float = Field(
        0.01, ge=0, le=0.5, description="Share of a response's weight that may go uncomputed at its end. 0 is exact."
    )


class DPO(PairwiseObjective):
    """Every token weighs the same."""

    name: Literal["dpo"] = "dpo"


def _objective_name(value: Any) -> Any:
    return value.get("name", "d2po") if isinstance(value, dict) else getattr(value, "name", None)


Objective = Annotated[
    Annotated[D2PO, Tag("d2po")] | Annotated[DPO, Tag("dpo")],
    Discriminator(
        _objective_name,
        custom_error_type="unknown_objective",
        custom_error_message="Should be an object whose name is 'd2po' or 'dpo'",
    ),
]


class Lora(Spec):
    """Train low-rank adapters in place of the model's weights."""

    rank: int | None = Field(None, ge=1, le=1024, description="Unset: 16, or that of the adapter being continued.")
    alpha: float | None = Field(None, gt=0, description="Unset: twice the rank, or that of the adapter.")
    target_modules: list[Identifier] | None = Field(
        None, min_length=1, max_length=64, description="Unset: every linear layer but the output head."
    )
    merge: bool = Field(False, description="Export a whole model with the adapter merged in.")
    quantize: Literal["nf4"] | None = Field(None, description="Hold the frozen weights in 4 bits (QLoRA).")


class Training(Spec):
    """How the weights are updated."""

    epochs: int = Field(1, ge=1, le=10_000, description="Passes over the training pairs.")
    max_steps: int | None = Field(None, ge=1, le=MAX_COUNT, description="Run this many updates, in place of `epochs`.")
    batch_size: int | None = Field(
        None, ge=1, le=65_536, description="Pairs an update, over all devices. Unset: 128, less for a small dataset."
    )
    learning_rate: float | None = Field(None, gt=0, description="The peak rate. Unset: 5e-7, or 5e-6 with LoRA.")
    schedule: Literal["cosine", "linear", "constant"] = Field("cosine", description="The rate after the warm-up.")
    warmup_fraction: float = Field(0.1, ge=0, le=1, description="Share of the updates over which the rate rises.")
    weight_decay: float = Field(0.0, ge=0, description="AdamW's decay, on matrices only.")
    adam_beta1: float = Field(0.9, ge=0, lt=1, description="AdamW's first-moment decay.")
    adam_beta2: float = Field(0.999, ge=0, lt=1, description="AdamW's second-moment decay.")
    adam_epsilon: float = Field(1e-8, gt=0, description="AdamW's epsilon.")
    max_grad_norm: float | None = Field(1.0, gt=0, description="Clip gradients to this norm. `null` never clips.")
    max_length: int = Field(
        2048, ge=8, le=2**20, description="Tokens of a prompt plus one response. Longer responses lose their end."
    )
    precision: Literal["auto", "bf16", "fp32"] = Field(
        "auto", description="Of the forward pass. `auto` is bf16 where the hardware has it. Master weights are fp32."
    )
    export_precision: Literal["bf16", "fp32"] | None = Field(
        None, description="Of the exported weights. Unset: `precision`, or fp32 with LoRA."
    )
    validation_fraction: float = Field(
        0.05, ge=0, le=0.5, description="Share of the prompts to hold out, when there is no `validation_dataset`."
    )
    validate_every: int | None = Field(
        None, ge=1, le=MAX_COUNT, description="Updates between validations. Unset: a quarter of the run, at least 25."
    )
    checkpoint_every: int | None = Field(
        None, ge=1, le=MAX_COUNT, description="Updates between checkpoints. Unset: one every ten minutes."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Decides the split, the data order and LoRA's initial values.")
    lora: Lora | None = Field(None, description="Unset trains all weights.")
    offload_optimizer: bool = Field(False, description="Keep master weights and optimiser state in host memory.")


class Resources(Spec):
    """Where the job may run."""

    gpus: int | None = Field(
        None, ge=0, le=64, description="GPUs on each node. 0 is the CPU. Unset: one if the pool has any, else the CPU."
    )
    nodes: int = Field(1, ge=1, le=256, description="Workers that train together.")
    pool: Identifier = Field("default", description="Only workers of this pool take the job.")
    min_gpu_memory_gb: float | None = Field(None, gt=0, description="The least memory of each GPU, in GiB.")

    @model_validator(mode="after")
    def _memory_needs_a_gpu(self) -> Self:
        if self.gpus == 0 and self.min_gpu_memory_gb:
            raise ValueError("min_gpu_memory_gb needs gpus of 1 or more")
        return self


class JudgeChoice(Spec):
    """Who compares the answers. Give one of the two."""

    server: Identifier | None = Field(None, description="An OpenAI-compatible server that the operator registered.")
    model: ModelName | None = Field(None, description="A chat model for the worker to run itself.")

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if (self.server is None) == (self.model is None):
            raise ValueError("give either server or model")
        return self


class Evaluation(Spec):
    """Compare the trained model's answers on held-out prompts with those of the model it started from."""

    judge: JudgeChoice = Field(description="Who compares the answers.")
    max_prompts: int = Field(200, ge=1, le=100_000, description="The most held-out prompts to answer.")
    max_new_tokens: int = Field(1024, ge=1, le=32_768, description="The longest answer. Decoding is greedy.")
    calibration_pairs: int = Field(
        64, ge=0, le=10_000, description="The most held-out pairs on which to test the judge against your labels."
    )


class TrainSpec(Spec):
    """A training job."""

    kind: Literal["train"] = "train"
    model: ModelName = Field(description="A hub name, `name@revision`, `job:ID`, or a folder under an allowed root.")
    reference_model: ModelName | None = Field(None, description="Unset: `model` as it is before training.")
    dataset: Identifier = Field(description="The id of an uploaded dataset.")
    validation_dataset: Identifier | None = Field(None, description="Held-out pairs, in place of a split.")
    objective: Objective = Field(D2PO(), description="What is optimised. Its `name` is `d2po` or `dpo`.")
    training: Training = Field(Training(), description="How the weights are updated.")
    resources: Resources = Field(Resources(), description="Where the job may run.")
    evaluations: list[Evaluation] = Field([], max_length=16, description="Run after training, each as its own job.")

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        lora = self.training.lora
        spread = self.resources.nodes > 1 or (self.resources.gpus or 1) > 1 or self.training.offload_optimizer
        if self.evaluations and not (self.validation_dataset or self.training.validation_fraction):
            raise _conflict("evaluations", "Need a validation_dataset or a training.validation_fraction above 0")
        if self.validation_dataset == self.dataset:
            raise _conflict("validation_dataset", "Is the training dataset, so nothing would be held out")
        if self.reference_model and self.objective.reference_free:
            raise _conflict("reference_model", "Has no use when objective.reference_free is true")
        if lora and lora.quantize and spread:
            raise _conflict("training.lora.quantize", "Runs on one device, without training.offload_optimizer")
        return self

    def model_names(self) -> dict[str, str]:
        """Every model that the job loads, by the field that names it."""
        names = {"model": self.model, "reference_model": self.reference_model}
        names |= {f"evaluations.{i}.judge.model": each.judge.model for i, each in enumerate(self.evaluations)}
        return {field: name for field, name in names.items() if name}
