"""A sweep's result: its runs' scores, their warnings, and its files."""

import csv
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import select

from d2po_core.evaluation.sitting import Result, Rows
from d2po_core.models import names
from d2po_core.specs.sweeps import Run, describe_settings
from d2po_core.spreadsheets import inert
from d2po_core.sweeps.comparison import HELD_OUT, RunScores, Score, evaluation_score, held_out_score
from d2po_store.tables import EventRow, JobRow
from d2po_store.views.jobs import Kind, Status
from workers.host import JobHost


def scores_of(host: JobHost, job: JobRow, run: Run) -> RunScores:
    scores: dict[str, Score] = {}
    for number, evaluation in enumerate(host.children(job, Kind.EVALUATE)):
        if evaluation.result and (found := evaluation_score(evaluation.result, host.fetch_verdicts(evaluation))):
            scores[found[0] + f" ({number + 1})" * (found[0] in scores)] = found[1]
    if key := job.artifacts.get("held_out_wins"):
        scores[HELD_OUT] = held_out_score(json.loads(host.objects.download(key, host.scratch / job.id).read_bytes()))
    return RunScores(job.id, run.settings, run.spec.objective.model_dump(), scores)


def as_table(comparison: Result, scored: list[RunScores], jobs: Sequence[JobRow], runs: list[Run]) -> Result:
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


def warnings_of(host: JobHost, jobs: Sequence[JobRow]) -> list[str]:
    """One of each kind, so that nobody has to open every run."""
    query = select(EventRow).where(EventRow.job_id.in_([job.id for job in jobs]), EventRow.kind == "warning")
    by_code: dict[str, dict[str, str]] = defaultdict(dict)
    for event in host.attempt.read(lambda session: session.scalars(query.order_by(EventRow.id)).all()):
        if "code" in event.data:
            by_code[event.data["code"]].setdefault(event.job_id, event.message)
    return [f"{len(own)} run(s) warned as {min(own)} did: {own[min(own)]}" for own in by_code.values()]


def with_tournament(result: Result, tournament: JobRow) -> Result:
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


def write_files(folder: Path, result: Result, scored: list[RunScores]) -> None:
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
