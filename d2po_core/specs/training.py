"""How weights are updated, and where."""

from typing import Literal, Self

from pydantic import Field, model_validator

from d2po_core.specs.base import MAX_COUNT, Identifier, Seed, Spec

Precision = Literal["auto", "bf16", "fp32"]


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
    learning_rate: float | None = Field(
        None, gt=0, description="The peak rate. Unset: 5e-7, or 2e-5 for `sft`, and ten times that with LoRA."
    )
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
    max_response_length: int | None = Field(
        None, ge=1, le=2**20, description="Tokens of a response. Longer ones lose their end."
    )
    precision: Precision = Field(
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
    seed: Seed = Field(0, description="Decides the split, the data order and LoRA's initial values.")
    lora: Lora | None = Field(None, description="Unset trains all weights.")
    offload_optimizer: bool = Field(False, description="Keep master weights and optimiser state in host memory.")


class Resources(Spec):
    """Where the job may run."""

    gpus: int | None = Field(
        None,
        ge=0,
        le=64,
        description="GPUs on each node. 0 is the CPU. Unset: one, if the job runs a model and the pool has any.",
    )
    nodes: int = Field(1, ge=1, le=256, description="Workers that train together.")
    pool: Identifier = Field("default", description="Only workers of this pool take the job.")
    min_gpu_memory_gb: float | None = Field(None, gt=0, description="The least memory of each GPU, in GiB.")

    @property
    def is_spread(self) -> bool:
        return self.nodes > 1 or (self.gpus or 1) > 1

    def one_device(self) -> Self:
        """Of the same kind, for work that would leave the rest idle."""
        return self.model_copy(update={"nodes": 1, "gpus": 0 if self.gpus == 0 else None})

    @model_validator(mode="after")
    def _memory_needs_a_gpu(self) -> Self:
        if self.gpus == 0 and self.min_gpu_memory_gb:
            raise ValueError("min_gpu_memory_gb needs gpus of 1 or more")
        return self
