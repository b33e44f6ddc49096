"""The kinds of job that a user submits, alone or several at once."""

from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Self

from pydantic import ConfigDict, Field, Tag, TypeAdapter, model_validator

from d2po_core.models.names import STEP_PREFIX
from d2po_core.specs.base import Identifier, Spec, chosen_by, conflict
from d2po_core.specs.jobs import AnalyzeSpec, EvaluateSpec, TrainSpec
from d2po_core.specs.on_policy import GenerateSpec
from d2po_core.specs.sweeps import SweepSpec
from d2po_core.specs.tournaments import TournamentSpec

JOB_KINDS = ("train", "evaluate", "analyze", "generate", "sweep", "tournament")
JobSpec = Annotated[
    Annotated[TrainSpec, Tag("train")]
    | Annotated[EvaluateSpec, Tag("evaluate")]
    | Annotated[AnalyzeSpec, Tag("analyze")]
    | Annotated[GenerateSpec, Tag("generate")]
    | Annotated[SweepSpec, Tag("sweep")]
    | Annotated[TournamentSpec, Tag("tournament")],
    chosen_by("kind", *JOB_KINDS),
]
JOB_SPECS: TypeAdapter[JobSpec] = TypeAdapter(JobSpec, config=ConfigDict(defer_build=True))


class Pipeline(Spec):
    """Jobs that are accepted together or not at all."""

    steps: dict[Identifier, JobSpec] = Field(
        min_length=1, max_length=32, description="Specs by name. `step:NAME` stands for a step's model or dataset."
    )

    def in_order(self) -> list[str]:
        """Each step after those that it names."""
        graph = {
            step: {name.removeprefix(STEP_PREFIX) for _, _, name in spec.names() if name.startswith(STEP_PREFIX)}
            for step, spec in self.steps.items()
        }
        return [step for step in TopologicalSorter(graph).static_order() if step in self.steps]

    @model_validator(mode="after")
    def _has_an_order(self) -> Self:
        try:
            self.in_order()
        except CycleError as error:
            raise conflict("steps", f"These wait for each other: {', '.join(error.args[1])}") from None
        return self
