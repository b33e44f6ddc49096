"""One evaluation from start to finish. One model is in memory at a time."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from d2po_core.data.records import Record
from d2po_core.engine.ranks import local_device
from d2po_core.errors import Interrupted
from d2po_core.evaluation.generation import Answer, generate_answers
from d2po_core.evaluation.judges import Judge, JudgeServer
from d2po_core.evaluation.local_judge import LocalJudge
from d2po_core.evaluation.pairwise import judge_answers
from d2po_core.evaluation.server_judge import ServerJudge
from d2po_core.host import Reporter
from d2po_core.models.adapters import as_whole_model, load_adapter
from d2po_core.models.loading import DTYPES, Model, load_encoder, load_model, resolve_precision
from d2po_core.models.sources import ModelSource
from d2po_core.specs import Evaluation


@dataclass(frozen=True)
class Evaluator:
    spec: Evaluation
    precision: str
    """That of training, in which both models answer."""
    scratch: Path
    reporter: Reporter

    def run(
        self, trained: ModelSource, base: ModelSource, judge: JudgeServer | ModelSource, held_out: Sequence[Record]
    ) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        prompts = list({record.prompt_digest(): record for record in held_out}.values())[: self.spec.max_prompts]
        answers = [self._answers(source, prompts, turn) for turn, source in enumerate((trained, base))]
        labelled = held_out[: self.spec.calibration_pairs]
        return judge_answers(self._judge(judge), prompts, answers[0], answers[1], labelled, self.reporter)

    def _answers(self, source: ModelSource, prompts: list[Record], turn: int) -> list[Answer]:
        done, total = turn * len(prompts), 2 * len(prompts)
        self.reporter.progress("generating", done, total)
        encoder = load_encoder(source)
        tokens = [encoder.prompt_tokens(record) for record in prompts]
        answers: dict[int, Answer] = {}
        for batch in generate_answers(self._load(source, self.precision), encoder, tokens, self.spec.max_new_tokens):
            answers |= batch
            self.reporter.progress("generating", done + len(answers), total)
            if self.reporter.stop_requested():
                raise Interrupted
        return [answers[index] for index in range(len(prompts))]

    def _judge(self, judge: JudgeServer | ModelSource) -> Judge:
        if isinstance(judge, JudgeServer):
            return ServerJudge(judge)
        return LocalJudge(self._load(judge, resolve_precision("auto", local_device())), load_encoder(judge))

    def _load(self, source: ModelSource, precision: str) -> Model:
        gc.collect()
        torch.cuda.empty_cache()
        model = load_model(as_whole_model(source.base or source, self.scratch), DTYPES[precision])
        if source.base:  # left unmerged, since a merge rounded to bf16 would erase most of the update
            load_adapter(model, source.folder, trainable=False)
        return model.to(local_device())
