"""Checks that all which a spec names exists, and can serve it."""

from pathlib import PurePath

from sqlalchemy.orm import Session

from d2po_core.errors import InvalidSpecError, NotFoundError, named_by
from d2po_core.judging.servers import ServerKind
from d2po_core.models import names
from d2po_core.specs import AnalyzeSpec, EvaluateSpec, ModelJob
from d2po_store import ledger, models, projects
from d2po_store.benchmarks import get_answers
from d2po_store.database import settings_of
from d2po_store.datasets import check_of
from d2po_store.settings import Settings
from d2po_store.tables import JobRow
from d2po_store.templates import get_template
from d2po_store.views.jobs import Kind, Status


def checked_needs(session: Session, spec: ModelJob) -> list[JobRow]:
    """Check every name in the spec, and return the jobs whose outputs it takes."""
    needs = []
    for kind, field, name in spec.names():
        with named_by(field):
            needs.append(_check_name(session, kind, field, name))
    for prefix, part in spec.budgeted_parts().items():
        if getattr(part, "max_cost", None):
            _check_budget(spec, settings_of(session), prefix)
    if isinstance(spec, EvaluateSpec | AnalyzeSpec) and spec.model and names.job_id(spec.model):
        _check_lack_of_origin(session, spec)
    return [job for job in needs if job]


def _check_name(session: Session, kind: str, field: str, name: str) -> JobRow | None:
    match kind:
        case "dataset":
            return check_of(session, name, field)
        case "model" if names.job_id(name):
            job = models.model_job(session, name)
            return None if names.checkpoint_step(name) or job.has_model else job
        case "model" if names.is_folder(name):
            names.check_under_roots(PurePath(name), settings_of(session).model_roots, field)
        case ServerKind():
            settings_of(session).server(kind, name, field)
        case "bucket":
            projects.bucket_url(session, name, field)
        case "template":
            get_template(session, name)
        case "answers":
            get_answers(session, name)
        case "evaluation":
            job = ledger.get_job(session, name)
            is_arena_hard = job.spec.get("evaluation", {}).get("benchmark") == "arena_hard"
            if not is_arena_hard or job.status in (Status.FAILED, Status.CANCELLED):
                raise NotFoundError(f"Job {name} is not an Arena-Hard evaluation, or did not succeed.")
            return job
    return None


def _check_lack_of_origin(session: Session, spec: EvaluateSpec | AnalyzeSpec) -> None:
    if models.model_job(session, str(spec.model)).kind == Kind.IMPORT_MODEL and (fields := spec.inherited_fields()):
        raise InvalidSpecError("Is required, since the model was imported and not trained here.", field=fields[0])


def _check_budget(spec: ModelJob, settings: Settings, prefix: str) -> None:
    """A budget that cannot be counted would never stop anything. `prefix` is that of its fields."""
    for kind, field, name in spec.names():
        is_called = field == "server" or field.startswith(prefix)
        if is_called and isinstance(kind, ServerKind) and not settings.server(kind, name, field).has_prices:
            raise InvalidSpecError(f"Server {name} is registered without prices.", field=f"{prefix}max_cost")
