"""One evaluation from start to finish. One model is in memory at a time."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from d2po_core.data.chat import ChatEncoder
from d2po_core.data.records import Record
from d2po_core.engine.ranks import local_device
from d2po_core.errors import Interrupted
from d2po_core.evaluation.generation import Answer, generate_answers
from d2po_core.evaluation.judges import Judge, JudgeServer
from d2po_core.evaluation.local_judge import LocalJudge
from d2po_core.evaluation.pairwise import judge_answers
from d2po_core.evaluation.server_judge import ServerJudge
from d2po_core.host import Reporter
from d2po_core.models.adapters import load_for_inference
from d2po_core.models.loading import DTYPES, Model, load_encoder, resolve_precision
from d2po_core.models.sources import ModelSource
from d2po_core.specs import Evaluation


@dataclass(frozen=True)
class Evaluator:
    spec: Evaluation
    precision: str
    """That of training, in which both models answer."""
    text_format: str
    scratch: Path
    reporter: Reporter

    def run(
        self, trained: ModelSource, base: ModelSource, judge: JudgeServer | ModelSource, held_out: Sequence[Record]
    ) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        prompts = list({record.prompt_digest(): record for record in held_out}.values())[: self.spec.max_prompts]
        encoder = load_encoder(trained)  # it holds the template of training, which the base must answer in too
        encoder.plain_is_raw = self.text_format == "raw"
        answers = [self._answers(source, encoder, prompts, turn) for turn, source in enumerate((trained, base))]
        labelled = [each.best_and_worst() for each in held_out if each.label is None][: self.spec.calibration_pairs]
        return judge_answers(self._judge(judge), prompts, answers[0], answers[1], labelled, self.reporter)

    def _answers(self, source: ModelSource, encoder: ChatEncoder, prompts: list[Record], turn: int) -> list[Answer]:
        done, total = turn * len(prompts), 2 * len(prompts)
        self.reporter.progress("generating", done, total)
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
        return load_for_inference(source, DTYPES[precision], local_device(), self.scratch)
