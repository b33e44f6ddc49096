"""A training spec with a grid over its fields."""

import json
import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, ValidationError, field_serializer, model_validator

from d2po_core.specs.base import Spec, conflict
from d2po_core.specs.jobs import TrainSpec
from d2po_core.specs.objectives import OBJECTIVE_NAMES, OBJECTIVES, Objective
from d2po_core.specs.tournaments import Tournament

MAX_RUNS = 64
_OF_THE_SWEEP = ("kind", "grid", "tournament", "labels", "priority")
_OBJECTIVE_FIELDS = {name: each().model_dump().keys() for name, each in zip(OBJECTIVE_NAMES, OBJECTIVES, strict=True)}
_Path = Annotated[str, Field(pattern=r"^[a-z_0-9]+(\.[A-Za-z_0-9]+)*$", max_length=128)]


@dataclass(frozen=True)
class Run:
    settings: dict[str, Any]
    """Its point of the grid."""
    spec: TrainSpec


class FinalTournament(Tournament):
    finalists: int | None = Field(None, ge=2, le=MAX_RUNS, description="So many of the best runs enter. Unset: all.")


class SweepSpec(TrainSpec):
    """It has every field of a training spec too."""

    kind: Literal["sweep"]  # type: ignore[assignment]
    grid: dict[_Path, Annotated[list[JsonValue], Field(min_length=1)]] = Field(
        min_length=1,
        max_length=32,
        description=f"Dotted fields, each with its values. At most {MAX_RUNS} combinations.",
    )
    tournament: FinalTournament | None = Field(None, description="Among the runs, as the last stage.")

    @field_serializer("objective")
    def _without_defaults(self, objective: Objective) -> dict[str, Any]:
        """Another objective in the grid has other defaults."""
        return {"name": objective.name} | objective.model_dump(exclude_unset=True)

    def runs(self) -> list[Run]:
        """A run goes without the settings that only the grid's other objectives have. Runs that are alike run once."""
        return self._runs

    @cached_property
    def _runs(self) -> list[Run]:
        """Private, or Pydantic would iterate over it as over a field."""
        base = self.model_dump(mode="json", exclude=set(_OF_THE_SWEEP))
        points = [dict(zip(self.grid, values, strict=True)) for values in product(*self.grid.values())]
        drafts = [_at(base, point) for point in points]
        known = {name for draft in drafts for name in _fields_of(draft["objective"])}
        runs: dict[str, Run] = {}
        for point, draft in zip(points, drafts, strict=True):
            for foreign in known - _fields_of(draft["objective"]) if isinstance(draft["objective"], dict) else ():
                draft["objective"].pop(foreign, None)
                point.pop(f"objective.{foreign}", None)
            spec = _validated(draft, point)
            runs.setdefault(json.dumps(spec.model_dump(mode="json"), sort_keys=True), Run(point, spec))
        return list(runs.values())

    def names(self) -> Iterator[tuple[str, str, str]]:
        return iter(self._all_names)

    @cached_property
    def _all_names(self) -> list[tuple[str, str, str]]:
        own = list(super().names())
        varied = dict.fromkeys(name for run in self._runs for name in run.spec.names() if name not in own)
        return own + [(kind, f"grid.{field}", name) for kind, field, name in varied]

    def budgeted_parts(self) -> dict[str, Spec]:
        return super().budgeted_parts() | ({"tournament.": self.tournament} if self.tournament else {})

    @model_validator(mode="after")
    def _runs_are_valid(self) -> Self:
        if (size := math.prod(map(len, self.grid.values()))) > MAX_RUNS:
            raise conflict("grid", f"Has {size:,} combinations, and the limit is {MAX_RUNS}")
        if fixed := [path for path in self.grid if path.partition(".")[0] in _OF_THE_SWEEP]:
            raise conflict("grid", f"{fixed[0]} belongs to the sweep, and cannot vary")
        specs = [run.spec for run in self.runs()]
        if self.tournament and len(specs) < 2:
            raise conflict("tournament", "Needs two or more runs")
        splits = {
            each.validation_dataset or (each.training.validation_fraction and (each.dataset, each.training.seed))
            for each in specs
        }
        if self.tournament and not self.tournament.dataset and (len(splits) > 1 or not all(splits)):
            raise conflict("tournament.dataset", "Is required, since the runs hold out no prompts in common")
        return self


def _at(base: dict[str, Any], point: dict[str, Any]) -> dict[str, Any]:
    draft = deepcopy(base)
    for path in sorted(point):  # an object before its fields
        try:
            _set_field(draft, path, deepcopy(point[path]))
        except (LookupError, TypeError, ValueError):
            raise conflict("grid", f"The spec has no field {path}") from None
    return draft


def _fields_of(objective: Any) -> set[str]:
    return set(_OBJECTIVE_FIELDS.get(str(objective.get("name", "d2po")), ())) if isinstance(objective, dict) else set()


def _validated(draft: dict[str, Any], point: dict[str, Any]) -> TrainSpec:
    try:
        return TrainSpec.model_validate(draft)
    except ValidationError as error:
        fault = error.errors()[0]
        field = ".".join(str(part) for part in fault["loc"] if part not in OBJECTIVE_NAMES)
        reason = "Unknown field" if fault["type"] == "extra_forbidden" else fault["msg"].removeprefix("Value error, ")
        raise conflict("grid", f"With {json.dumps(point):.300}, {field} is wrong: {reason}") from None


def _set_field(fields: dict[str, Any], path: str, value: Any) -> None:
    """`path` is dotted, with numbers for the items of lists. Objects that are unset on the way are made."""
    inner: Any = fields
    *parents, last = path.split(".")
    for part in parents:
        if isinstance(inner, dict) and inner.get(part) is None:
            inner[part] = {}
        inner = inner[int(part) if isinstance(inner, list) else part]
    inner[int(last) if isinstance(inner, list) else last] = value


def describe_settings(settings: dict[str, Any]) -> str:
    shown = (
        describe_settings(value) if isinstance(value, dict) and value else f"{path.rpartition('.')[2]}={value}"
        for path, value in settings.items()
    )
    return ", ".join(shown)
