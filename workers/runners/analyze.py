"""Analyses a trained model."""

from d2po_core.diagnostics.analysis import analyze
from d2po_core.diagnostics.figures import draw_figures
from d2po_core.models.names import job_id
from d2po_core.specs import D2PO, AnalyzeSpec, TrainSpec
from d2po_store import ledger
from d2po_store.diagnostics import Analysis
from d2po_store.ledger import Outcome
from workers.host import JobHost
from workers.runners.inputs import fetch_inputs


def run(host: JobHost) -> Outcome:
    spec = _completed(host, AnalyzeSpec.model_validate(host.job.spec))
    spec, data = analyze(spec, fetch_inputs(host, spec), host.scratch, host)
    host.resolved(spec.model_dump(mode="json"))
    folder, analysis = host.scratch / "files", Analysis(**data)
    folder.mkdir()
    draw_figures(data, folder)
    (folder / "analysis.json").write_text(analysis.model_dump_json(), encoding="utf-8")
    files = host.objects.put_folder(host.attempt.key("files"), folder)
    summary = analysis.model_dump(mode="json", include={"pairs", "data"})
    return Outcome(ending="finished", result=summary, artifacts={"files": files})


def _completed(host: JobHost, spec: AnalyzeSpec) -> AnalyzeSpec:
    """With what the job that trained the model knows, down to the version of the model that it started from."""
    if not (trained_by := job_id(spec.model)):
        return spec
    job = host.attempt.read(lambda session: ledger.get_job(session, trained_by))
    training = TrainSpec.model_validate(job.resolved_spec)
    reference = spec.reference_model or training.reference_model or training.model
    if not spec.reference_model and reference in job.model_versions:
        host.attempt.pin_model(reference, job.model_versions[reference])
    inherited = {
        "reference_model": reference,
        "dataset": spec.dataset or training.validation_dataset or training.dataset,
        "objective": spec.objective or (training.objective if isinstance(training.objective, D2PO) else None),
        "text_format": training.text_format if spec.text_format == "auto" and not spec.dataset else spec.text_format,
    }
    return spec.model_copy(update=inherited)
