"""Results as text for people."""

import re

from d2po.ranking_display import describe_sweep, describe_tournament
from d2po.score_display import describe_evaluation
from d2po.tables import table
from d2po_store.views.datasets import Dataset, RowCount
from d2po_store.views.evaluations import BenchmarkFile
from d2po_store.views.jobs import Job

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Datasets and models write some of this text, and must not steer the terminal with it."""
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def show(text: str) -> None:
    print(printable(text), flush=True)


def describe_rows(what: str, reasons: dict[str, RowCount]) -> list[str]:
    return [f"  {what} {rows.count} {reason}, on lines {rows.lines}" for reason, rows in reasons.items()]


def describe_dataset(dataset: Dataset) -> str:
    counts = f": {dataset.rows} rows, layout {dataset.layout}" if dataset.status == "ready" else ""
    lines = [f"{dataset.id} is {dataset.status}{counts}", *describe_rows("skipped", dataset.skipped)]
    if dataset.duplicates and dataset.duplicates.count:
        lines += describe_rows("kept", {"duplicates": dataset.duplicates})
    lines += [f"  line {problem.line}: {problem.message}" for problem in dataset.problems]
    if dataset.malformed > len(dataset.problems):
        lines.append(f"  and {dataset.malformed - len(dataset.problems)} more malformed rows")
    if dataset.error and not dataset.problems:
        lines.append(f"  {dataset.error}")
    return "\n".join(lines)


def describe_jobs(jobs: list[Job]) -> str:
    rows = [("JOB", "KIND", "STATUS", "PHASE", "CREATED", "MODEL")]
    for job in jobs:
        counted = f" {job.progress.done}/{job.progress.total}" if job.progress else ""
        created = f"{job.created_at.astimezone():%Y-%m-%d %H:%M}"
        rows.append(
            (
                job.id,
                job.kind.value,
                job.status.value,
                (job.phase or "-") + counted,
                created,
                job.spec.get("model") or "-",
            )
        )
    return table(rows)


def describe_job(job: Job) -> str:
    lines = [f"{job.id} {job.status}" + (f": {job.error.message}" if job.error else "")]
    lines += [f"It waits for {job.waiting_for}."] * bool(job.waiting_for)
    if job.phase:
        lines.append(f"Phase: {job.phase}" + (f" {job.progress.done}/{job.progress.total}" if job.progress else ""))
    result = job.result or {}
    if (held_out := result.get("held_out")) and "accuracy" in held_out["after"]:
        lines.append(
            f"Held-out preference accuracy on {result['data']['held_out_pairs']} pairs: "
            f"{held_out['before']['accuracy']:.0%} before, {held_out['after']['accuracy']:.0%} after"
        )
    elif held_out:
        lines.append(f"Held-out loss: {held_out['before']['loss']:.3f} before, {held_out['after']['loss']:.3f} after")
    if job.kind == "analyze" and result:
        lines.append(f"Analysed {result['pairs']} pairs. `d2po files {job.id}` saves the data and the pictures.")
    if job.kind == "generate" and result:
        lines.append(f"Dataset {job.id} has {result['rows']} rows, from {result['prompts']} prompts.")
    if job.kind in ("sweep", "tournament") and result:
        lines += [*(describe_sweep if job.kind == "sweep" else describe_tournament)(result), result["conclusion"]]
    if job.kind in ("generate", "sweep", "tournament"):
        lines += [f"Warning: {each}" for each in result.get("warnings", []) if each != result.get("conclusion")]
    for evaluation in result.get("evaluations", [result | {"usage": job.usage and job.usage.model_dump()}]):
        lines += describe_evaluation(evaluation) if "benchmark" in evaluation else []
    return "\n".join(lines)


def describe_assets(files: list[BenchmarkFile]) -> str:
    rows = [(each.benchmark, each.name, "stored" if each.size_bytes else "to be fetched") for each in files]
    licences = {each.benchmark: each.licence for each in files}
    return "\n".join([table(rows), "", *(f"{benchmark}: {licence}" for benchmark, licence in licences.items())])
