"""The models that a job runs but does not train. Importing this loads torch."""

from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from d2po_core.engine.ranks import local_device
from d2po_core.generation.model_writer import ModelWriter
from d2po_core.judging.asks import Judge
from d2po_core.judging.judges import RewardJudge
from d2po_core.judging.local_judges import ModelJudge, ModelRewards
from d2po_core.models.loading import load_encoder, resolve_precision
from d2po_core.models.local import LocalModel
from d2po_core.specs import EvaluateSpec
from d2po_core.specs.evaluation import JudgeChoice
from d2po_core.specs.on_policy import GenerateSpec
from d2po_core.specs.tournaments import TournamentSpec
from d2po_core.training.inputs import Inputs
from d2po_core.training.resolve import resolve_encoder
from workers.host import JobHost
from workers.runners.inputs import Origin, fetch_template, model_finder, origin_of

Answering = TypeVar("Answering", EvaluateSpec, GenerateSpec, TournamentSpec)


def local_writer(
    host: JobHost, spec: Answering, name: str, field: str, prompts: Path | None, *, are_held_out: bool = False
) -> tuple[Answering, ModelWriter]:
    """With the spec as it is resolved for this model. A trained one answers as it was trained."""
    precision, text_format = spec.precision, spec.text_format
    if origin := origin_of(host, name):
        precision = origin.spec.training.precision if precision == "auto" else precision
        text_format = origin.spec.text_format if text_format == "auto" and are_held_out else text_format
    model, template = _find(host, name, field, precision), fetch_template(host, spec.chat_template)
    spec = spec.model_copy(update={"precision": model.precision, "text_format": text_format})
    if not prompts:
        return spec, ModelWriter(model, load_encoder(model.source, template))
    spec, encoder = resolve_encoder(spec, Inputs(model.source, prompts, chat_template=template), host)
    return spec, ModelWriter(model, encoder)


def before_training(host: JobHost, trained: ModelWriter, origin: Origin) -> ModelWriter:
    """It answers in the template of training."""
    return replace(trained, model=_find(host, origin.spec.model, "model", trained.model.precision))


def rival(host: JobHost, resolved: EvaluateSpec, name: str, field: str) -> ModelWriter:
    model = _find(host, name, field, resolved.precision)
    encoder = load_encoder(model.source)
    encoder.plain_is_raw = resolved.text_format == "raw"
    return ModelWriter(model, encoder)


def local_judge(host: JobHost, choice: JudgeChoice, field: str) -> Judge:
    if choice.reward_model:
        return RewardJudge(ModelRewards(_find(host, choice.reward_model, f"{field}.reward_model")))
    return ModelJudge(_find(host, str(choice.model), f"{field}.model"))


def _find(host: JobHost, name: str, field: str, precision: str = "auto") -> LocalModel:
    return LocalModel(model_finder(host).find(name, field), resolve_precision(precision, local_device()), host.scratch)
