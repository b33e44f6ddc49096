"""A sweep runs three times, briefly: to start its runs, to start their tournament, and to compare them."""

from typing import Any

from d2po_core.evaluation.sitting import Result
from d2po_core.models import names
from d2po_core.specs import TrainSpec
from d2po_core.specs.sweeps import SweepSpec
from d2po_core.sweeps.comparison import compare
from d2po_core.sweeps.sharing import sharing_groups
from d2po_store.outcomes import Outcome
from d2po_store.views.jobs import Kind, Status
from workers.host import JobHost
from workers.runners.inputs import look_up_hub_models
from workers.runners.sweep_report import as_table, scores_of, warnings_of, with_tournament, write_files


def run(host: JobHost) -> Outcome:
    spec = SweepSpec.model_validate(host.job.spec)
    runs, jobs = spec.runs(), host.children(host.job, Kind.TRAIN)
    if not jobs:
        look_up_hub_models(host, spec)  # the runs inherit the commits
        return _start_runs([each.spec for each in runs])
    scored = [scores_of(host, job, each) for job, each in zip(jobs, runs, strict=True) if job.has_model]
    result = as_table(compare(scored), scored, jobs, runs)
    result["warnings"] += warnings_of(host, jobs)
    if not scored:
        return _failed(result, "runs_failed", f"No run left a model. The first: {jobs[0].why_unfinished}")
    tournament = next(iter(host.children(host.job, Kind.TOURNAMENT)), None)
    if spec.tournament and not tournament and len(scored) > 1:
        return Outcome(ending="finished", result=result, children=[_tournament_spec(spec, result)])
    if tournament and tournament.status != Status.SUCCEEDED:
        return _failed(
            result,
            "evaluation_failed",
            f"The runs are done, but tournament {tournament.id} is not. {tournament.why_unfinished}",
        )
    if tournament:
        result |= with_tournament(result, tournament)
    write_files(host.files, result, scored)
    return host.finished(result)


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
