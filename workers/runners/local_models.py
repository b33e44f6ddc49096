"""The models that an evaluation runs itself. Importing this loads torch."""

from dataclasses import replace
from pathlib import Path

from d2po_core.engine.ranks import local_device
from d2po_core.evaluation.capabilities import CapabilityChecks
from d2po_core.evaluation.sitting import Result
from d2po_core.generation.model_writer import ModelWriter
from d2po_core.judging.asks import Judge
from d2po_core.judging.judges import RewardJudge
from d2po_core.judging.local_judges import ModelJudge, ModelRewards
from d2po_core.judging.replies import Replies
from d2po_core.models.loading import load_encoder, resolve_precision
from d2po_core.models.local import LocalModel
from d2po_core.specs import EvaluateSpec
from d2po_core.specs.evaluation import Capabilities, JudgeChoice
from d2po_core.training.inputs import Inputs
from d2po_core.training.resolve import resolve_encoder
from workers.host import JobHost
from workers.runners.inputs import Origin, fetch_template, model_finder


class LocalModels:
    def __init__(self, host: JobHost, spec: EvaluateSpec, origin: Origin | None) -> None:
        self.host, self.origin, self.finder = host, origin, model_finder(host)
        precision, text_format = spec.precision, spec.text_format
        if origin:  # a trained model answers as it was trained
            precision = origin.spec.training.precision if precision == "auto" else precision
            is_held_out = text_format == "auto" and not getattr(spec.evaluation, "prompts", None)
            text_format = origin.spec.text_format if is_held_out else text_format
        resolved = {"precision": resolve_precision(precision, local_device()), "text_format": text_format}
        self.spec = spec.model_copy(update=resolved)

    def subject(self, prompts: Path | None) -> ModelWriter:
        model = self._find(str(self.spec.model), "model", self.spec.precision)
        template = fetch_template(self.host, self.spec.chat_template)
        if prompts:
            inputs = Inputs(model.source, prompts, chat_template=template)
            self.spec, encoder = resolve_encoder(self.spec, inputs, self.host)
        else:
            encoder = load_encoder(model.source, template)
        self.host.resolved(self.spec.model_dump(mode="json"))
        self._subject = ModelWriter(model, encoder)
        return self._subject

    def start(self) -> ModelWriter | None:
        """The subject before training, if that is known. It answers in the template of training."""
        if not self.origin:
            return None
        return replace(self._subject, model=self._find(self.origin.spec.model, "model", self.spec.precision))

    def rival(self, name: str, field: str) -> ModelWriter:
        model = self._find(name, field, self.spec.precision)
        encoder = load_encoder(model.source)
        encoder.plain_is_raw = self.spec.text_format == "raw"
        return ModelWriter(model, encoder)

    def judge(self, choice: JudgeChoice) -> Judge:
        if choice.reward_model:
            return RewardJudge(ModelRewards(self._find(choice.reward_model, "evaluation.judge.reward_model")))
        return ModelJudge(self._find(str(choice.model), "evaluation.judge.model"))

    def check_capabilities(self, checks: Capabilities, replies: Replies) -> Result:
        model = self.subject(None)
        base = self.rival(checks.base_model, "evaluation.base_model") if checks.base_model else self.start()
        return CapabilityChecks(checks, self.host.settings.task_folders, replies, self.host.job.id).run(model, base)

    def _find(self, name: str, field: str, precision: str = "auto") -> LocalModel:
        source = self.finder.find(name, field)
        return LocalModel(source, resolve_precision(precision, local_device()), self.host.scratch)
