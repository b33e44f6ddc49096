"""Plays a tournament."""

import json
from collections.abc import Iterator
from pathlib import Path

from d2po_core.data.prompts import DistinctPrompts
from d2po_core.errors import InvalidSpecError
from d2po_core.generation.writers import Writer
from d2po_core.ranking.ballots import as_entrant, ballot_box
from d2po_core.ranking.judged import Entrant, JudgedArena
from d2po_core.ranking.report import run_tournament
from d2po_core.specs.tournaments import TournamentSpec
from d2po_store.outcomes import Outcome
from workers.host import JobHost
from workers.runners.cast import Cast
from workers.runners.inputs import origin_of


def run(host: JobHost) -> Outcome:
    host.progress("fetching")
    spec = TournamentSpec.model_validate(host.job.spec)
    cast = Cast(host, None)  # the tournament keeps to max_cost itself, and ends with what that has bought
    prompts = _prompts(host, cast, spec)
    entrants = [Entrant(writer, writes_ahead=True) for writer in _local_writers(host, spec, prompts.path)]
    remote = [cast.server(name, "servers") for name in spec.servers] + [
        cast.answers(name, "answers") for name in spec.answers
    ]
    entrants += [Entrant(writer, writes_ahead=False) for writer in remote]
    arena = JudgedArena(spec, entrants, cast.judge(spec.judge, "judge"), prompts.sample(spec.max_prompts), cast.replies)
    result = run_tournament(arena, [*spec.models, *_distinct_names(remote, [*spec.servers, *spec.answers])])
    with (host.files / "verdicts.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in arena.rows)
    identities = [as_entrant(entrant.writer.identity, spec) for entrant in entrants]
    prompt_set = spec.dataset or "held-out rows", prompts.key
    return host.finished(
        result, ballot_box=ballot_box(arena.judge.identity, spec.rubric, prompt_set, identities, arena.ballots)
    )


def _prompts(host: JobHost, cast: Cast, spec: TournamentSpec) -> DistinctPrompts:
    if spec.dataset:
        return DistinctPrompts.of(host.fetch_records(spec.dataset))
    origins = [origin for name in spec.models if (origin := origin_of(host, name))]
    prompts = DistinctPrompts.of(*(cast.held_out(origin, "dataset") for origin in origins)) if origins else None
    if not prompts or not prompts.first_rows:
        raise InvalidSpecError("The entrants held out no prompts in common, so name a dataset.", field="dataset")
    return prompts


def _local_writers(host: JobHost, spec: TournamentSpec, prompts: Path) -> Iterator[Writer]:
    for number, name in enumerate(spec.models):
        from workers.runners.local_models import local_writer

        host.progress("fetching", number, len(spec.models))
        yield local_writer(host, spec, name, f"models.{number}", prompts, are_held_out=not spec.dataset)[1]


def _distinct_names(writers: list[Writer], given: list[str]) -> list[str]:
    """Two files or servers may go by the same name."""
    names = [writer.identity["name"] for writer in writers]
    return [name if names.count(name) == 1 else f"{name} ({own})" for name, own in zip(names, given, strict=True)]
