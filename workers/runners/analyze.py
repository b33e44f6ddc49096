"""Analyses a trained model."""

from d2po_core.diagnostics.analysis import analyze
from d2po_core.diagnostics.figures import draw_figures
from d2po_core.specs import D2PO, AnalyzeSpec
from d2po_store.outcomes import Outcome
from d2po_store.views.diagnostics import Analysis
from workers.host import JobHost
from workers.runners.inputs import fetch_inputs, origin_of


def run(host: JobHost) -> Outcome:
    spec = _completed(host, AnalyzeSpec.model_validate(host.job.spec))
    spec, data = analyze(spec, fetch_inputs(host, spec), host.scratch, host)
    host.resolved(spec.model_dump(mode="json"))
    analysis = Analysis(**data)
    draw_figures(data, host.files)
    (host.files / "analysis.json").write_text(analysis.model_dump_json(), encoding="utf-8")
    return host.finished(analysis.model_dump(mode="json", include={"pairs", "data"}))


def _completed(host: JobHost, spec: AnalyzeSpec) -> AnalyzeSpec:
    """With what the job that trained the model knows."""
    if not (origin := origin_of(host, spec.model)):
        return spec
    training = origin.spec
    inherited = {
        "reference_model": spec.reference_model or training.reference_model or training.model,
        "dataset": spec.dataset or training.validation_dataset or training.dataset,
        "objective": spec.objective or (training.objective if isinstance(training.objective, D2PO) else None),
        "text_format": training.text_format if spec.text_format == "auto" and not spec.dataset else spec.text_format,
    }
    return spec.model_copy(update=inherited)
