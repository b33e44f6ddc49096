"""How a trained model is judged."""

from typing import Self

from pydantic import Field, model_validator

from d2po_core.specs.base import Identifier, ModelName, Spec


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
