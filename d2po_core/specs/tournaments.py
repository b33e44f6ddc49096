"""Ranking models against each other."""

from typing import Literal, Self

from pydantic import Field, model_validator

from d2po_core.models.names import is_stored
from d2po_core.specs.base import MAX_COUNT, DatasetName, Identifier, ModelName, Spec, conflict
from d2po_core.specs.evaluation import Judging, Rubric
from d2po_core.specs.model_job import AnsweringPrecision, OneDeviceJob

MAX_ENTRANTS = 64


class Tournament(Judging):
    goal: Literal["best", "ranking"] = Field("best", description="By Divide-and-Battle, or by Beat-the-Pivot.")
    epsilon: float = Field(
        0.05, ge=0.001, lt=0.5, description="No model may beat one placed above it with a chance over ½ + ε."
    )
    delta: float = Field(0.05, ge=1e-9, lt=1, description="The chance that this claim is wrong.")
    group_size: int = Field(2, ge=2, le=8, description="Answers that the judge sees at once.")
    top_m: int | None = Field(None, ge=1, le=8, description="How many of them it ranks. Unset: all.")
    dataset: DatasetName | None = Field(None, description="The prompts. Unset: those that every entrant held out.")
    rubric: Rubric = None
    temperature: float = Field(0.0, ge=0, le=2, description="Of the answers. 0 is greedy.")
    max_calls: int | None = Field(
        None, ge=2, le=MAX_COUNT, description="Verdicts to use at most, those that were kept from earlier included."
    )

    @model_validator(mode="after")
    def _top_fits_the_group(self) -> Self:
        if (self.top_m or 0) > self.group_size:
            raise conflict("top_m", "Cannot be more than group_size")
        return self


class TournamentSpec(Tournament, OneDeviceJob):
    """Give two or more entrants, in any of `models`, `servers` and `answers`."""

    kind: Literal["tournament"]
    models: list[ModelName] = Field([], description="Models and checkpoints for the worker to run.")
    servers: list[Identifier] = Field([], description="Servers in `D2PO_JUDGES`.")
    answers: list[Identifier] = Field([], description="Ids of uploaded answers.")
    precision: AnsweringPrecision = "auto"

    def budgeted_parts(self) -> dict[str, Spec]:
        return {"": self}

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        entrants = [*self.models, *self.servers, *self.answers]
        if not 2 <= len(entrants) <= MAX_ENTRANTS:
            raise conflict("models", f"A tournament takes 2 to {MAX_ENTRANTS} entrants")
        if len(set(entrants)) < len(entrants):
            raise conflict("models", "An entrant is named twice")
        if not self.dataset and not any(map(is_stored, self.models)):
            raise conflict("dataset", "Is required unless a model is job:ID")
        return self
