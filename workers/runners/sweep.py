"""A sweep runs three times, briefly: to start its runs, to start their tournament, and to compare them."""

import csv
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import select

from d2po_core.evaluation.sitting import Result, Rows
from d2po_core.models import names
from d2po_core.specs import TrainSpec
from d2po_core.specs.sweeps import Run, SweepSpec, describe_settings
from d2po_core.spreadsheets import inert
from d2po_core.sweeps.comparison import HELD_OUT, RunScores, Score, compare, evaluation_score, held_out_score
from d2po_core.sweeps.sharing import sharing_groups
from d2po_store import ledger
from d2po_store.outcomes import Outcome
from d2po_store.tables import EventRow, JobRow
from d2po_store.views.jobs import Kind, Status
from workers.host import JobHost
from workers.runners.inputs import look_up_hub_models


def run(host: JobHost) -> Outcome:
    spec = SweepSpec.model_validate(host.job.spec)
    runs, jobs = spec.runs(), _children(host, host.job, Kind.TRAIN)
    if not jobs:
        look_up_hub_models(host, spec)  # the runs inherit the commits
        return _start_runs([each.spec for each in runs])
    scored = [_scores(host, job, each) for job, each in zip(jobs, runs, strict=True) if job.has_model]
    result = _table(compare(scored), scored, jobs, runs)
    result["warnings"] += _warnings_of(host, jobs)
    if not scored:
        return _failed(result, "runs_failed", f"No run left a model. The first: {jobs[0].why_unfinished}")
    tournament = next(iter(_children(host, host.job, Kind.TOURNAMENT)), None)
    if spec.tournament and not tournament and len(scored) > 1:
        return Outcome(ending="finished", result=result, children=[_tournament_spec(spec, result)])
    if tournament and tournament.status != Status.SUCCEEDED:
        return _failed(
            result,
            "evaluation_failed",
            f"The runs are done, but tournament {tournament.id} is not. {tournament.why_unfinished}",
        )
    if tournament:
        result |= _with_tournament(result, tournament)
    _write_files(host.files, result, scored)
    return host.finished(result)


def _children(host: JobHost, job: JobRow, kind: Kind) -> Sequence[JobRow]:
    return host.attempt.read(lambda session: ledger.children_of(session, job.id, [kind]))


def _warnings_of(host: JobHost, jobs: Sequence[JobRow]) -> list[str]:
    """One of each kind, so that nobody has to open every run."""
    query = select(EventRow).where(EventRow.job_id.in_([job.id for job in jobs]), EventRow.kind == "warning")
    by_code: dict[str, dict[str, str]] = defaultdict(dict)
    for event in host.attempt.read(lambda session: session.scalars(query.order_by(EventRow.id)).all()):
        if "code" in event.data:
            by_code[event.data["code"]].setdefault(event.job_id, event.message)
    return [f"{len(own)} run(s) warned as {min(own)} did: {own[min(own)]}" for own in by_code.values()]


def _failed(result: Result, code: str, message: str) -> Outcome:
    return Outcome(ending="failed", result=result, error={"code": code, "message": message})


def _start_runs(specs: list[TrainSpec]) -> Outcome:
    """Runs that share their tokens wait for one job that fills the caches, or they would all miss them at once."""
    stored, groups = [spec.model_dump(mode="json") for spec in specs], sharing_groups(specs)
    preparations = [
        {"kind": Kind.PREPARE.value, "runs": [stored[place] for place in group]}
        | specs[group[0]].model_dump(mode="json", include={"resources", "time_limit_seconds"})
        for group in groups
    ]
    after = {len(groups) + place: number for number, group in enumerate(groups) for place in group}
    return Outcome(ending="finished", children=preparations + stored, after=after)


def _scores(host: JobHost, job: JobRow, run: Run) -> RunScores:
    scores: dict[str, Score] = {}
    for number, evaluation in enumerate(_children(host, job, Kind.EVALUATE)):
        if evaluation.result and (found := evaluation_score(evaluation.result, host.fetch_verdicts(evaluation))):
            scores[found[0] + f" ({number + 1})" * (found[0] in scores)] = found[1]
    if key := job.artifacts.get("held_out_wins"):
        scores[HELD_OUT] = held_out_score(json.loads(host.objects.download(key, host.scratch / job.id).read_bytes()))
    return RunScores(job.id, run.settings, run.spec.objective.model_dump(), scores)


def _table(comparison: Result, scored: list[RunScores], jobs: Sequence[JobRow], runs: list[Run]) -> Result:
    order, leads, scores = comparison.pop("order"), comparison.pop("leads"), {each.id: each.scores for each in scored}
    rows: Rows = [
        {
            "id": job.id,
            "status": job.status.value,
            "has_model": job.has_model,
            "settings": run.settings,
            "scores": {name: {"value": s.value, "interval": s.interval} for name, s in scores.get(job.id, {}).items()},
            "behind_the_best_by": leads.get(job.id),
            "error": job.error and job.error["message"],
        }
        for job, run in zip(jobs, runs, strict=True)
    ]
    rows.sort(key=lambda row: order.index(row["id"]) if row["id"] in order else len(order))
    comparison["warnings"] += [
        f"Run {row['id']} {row['status']}. {row['error'] or ''}".strip()
        for row in rows
        if row["status"] != Status.SUCCEEDED
    ]
    evaluations = (each for job in jobs for each in (job.result or {}).get("evaluations", []))
    if any(each.get("judge_better_than_chance") is False for each in evaluations):
        comparison["warnings"].append("In some runs' evaluations the judge was not shown to be better than chance.")
    return comparison | {"runs": rows}


def _tournament_spec(spec: SweepSpec, result: Result) -> dict[str, Any]:
    assert spec.tournament
    finalists = [names.JOB_PREFIX + row["id"] for row in result["runs"] if row["has_model"]][
        : spec.tournament.finalists
    ]
    return (
        {"kind": Kind.TOURNAMENT.value, "models": finalists, "resources": spec.resources.one_device().model_dump()}
        | spec.tournament.model_dump(mode="json", exclude={"finalists"})
        | spec.model_dump(include={"time_limit_seconds"})
    )


def _with_tournament(result: Result, tournament: JobRow) -> Result:
    """A winner stands only if the tournament proves it, or at least agrees."""
    played = tournament.result or {}
    best = names.job_id(played["best"])
    [settings] = (describe_settings(row["settings"]) for row in result["runs"] if row["id"] == best)
    found = played["conclusion"].replace(played["best"], settings)
    return {
        "tournament": {"id": tournament.id, **played},
        "winner": best if played["has_clear_winner"] or best == result["winner"] else None,
        "conclusion": f"{result['conclusion']} In the tournament: {found}",
    }


def _write_files(folder: Path, result: Result, scored: list[RunScores]) -> None:
    from d2po_core.sweeps.figure import draw_sweep  # only the last stage pays for matplotlib

    paths, measures = (
        list(dict.fromkeys(name for row in result["runs"] for name in row[part])) for part in ("settings", "scores")
    )
    with (folder / "runs.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "status", *paths, *(name + end for name in measures for end in ("", " low", " high"))])
        for row in result["runs"]:
            scores = (row["scores"].get(name, {"value": None, "interval": [None, None]}) for name in measures)
            figures = [figure for score in scores for figure in (score["value"], *score["interval"])]
            table.writerow(map(inert, [row["id"], row["status"], *map(row["settings"].get, paths), *figures]))
    if measures:
        draw_sweep(scored, folder / "scores.png")
