"""On-policy data, as in the D2PO paper's appendix A: the model's own answers to each prompt, with their scores."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from d2po_core.data.candidates import Candidates
from d2po_core.data.faults import SkippedRow, Tally
from d2po_core.data.messages import said
from d2po_core.data.prompts import DistinctPrompts
from d2po_core.data.records import Record
from d2po_core.data.writer import RecordWriter
from d2po_core.errors import NoUsableRowsError
from d2po_core.generation.model_writer import ModelWriter
from d2po_core.generation.writers import seeded_prompt
from d2po_core.judging.asks import Judge
from d2po_core.judging.prompts import ask_for_score
from d2po_core.judging.replies import Replies
from d2po_core.specs.on_policy import GenerateSpec

_ANSWERS_AT_ONCE = 10_000
"""Bounds the memory. The model and its judge are loaded once for so many."""


@dataclass
class Sampling:
    spec: GenerateSpec
    writer: ModelWriter
    judge: Judge
    replies: Replies
    skipped: Tally = field(default_factory=Tally)
    counts: Counter[str] = field(default_factory=Counter)

    def run(self, prompts: Path, output: Path) -> dict[str, Any]:
        """Write the records, and return what a dataset's check would. Lines are those of the prompts' dataset."""
        distinct, samples = DistinctPrompts.of(prompts), self.spec.samples
        total = samples * min(len(distinct.first_rows), self.spec.max_prompts or len(distinct.first_rows))
        records = filter(self._can_be_answered, distinct.sample(self.spec.max_prompts))
        with RecordWriter(output) as written:
            while part := list(islice(records, _ANSWERS_AT_ONCE // samples)):
                self.replies.around = self.counts["answers"], total - self.counts["answers"] - samples * len(part)
                for record in self._ranked(part):
                    written.write(record.line, record.as_line())
        report = written.report() | {"layout": "generated", "skipped": self.skipped.reasons}
        if not len(written):
            raise NoUsableRowsError(
                f"No prompt got answers that the judge tells apart: {self.skipped}.", details=report
            )
        return report | {
            "source": {
                "generated": {"model": self.writer.identity, "judge": self.judge.identity, "prompts": self.spec.dataset}
            },
            "prompts": total // samples,
            "tied_prompts": sum(
                self.skipped.reasons.get(why, {}).get("count", 0) for why in ("tie", "identical_responses")
            ),
            **self.counts,
            "recalled": dict(self.replies.recalled),
            "warnings": self._warnings(),
        }

    def _can_be_answered(self, record: Record) -> bool:
        if reason := self.writer.refusal(seeded_prompt(record, self.spec, self.spec.temperature)):
            self.skipped.add(reason, record.line)
        return not reason

    def _ranked(self, records: list[Record]) -> Iterator[Record]:
        samples, temperature = self.spec.samples, self.spec.temperature
        prompts = [
            seeded_prompt(record, self.spec, temperature, number) for record in records for number in range(samples)
        ]
        answers = self.writer.answer(prompts, self.replies)
        asks = [ask_for_score(p.record.prompt, a.text, self.spec.rubric) for p, a in zip(prompts, answers, strict=True)]
        scores = [verdict.value for verdict in self.judge.decide(asks, self.replies, self.spec.max_failure_share)]
        self.counts.update(
            answers=len(answers), cut_off=sum(each.cut_off for each in answers), failed_verdicts=scores.count(None)
        )
        for start, record in zip(range(0, len(answers), samples), records, strict=True):
            is_raw, own = self.writer.encoder.is_raw(record), slice(start, start + samples)
            turns = [
                [*record.prompt, said("assistant", each.opening_space * is_raw + each.text)] for each in answers[own]
            ]
            context: dict[str, Any] = {"tools": record.tools, "template_arguments": record.template_arguments}
            try:
                candidates = Candidates("generated", turns, scores[own], "raw" if is_raw else "chat", **context)
                yield candidates.to_record(record.line, with_scores=True)
            except SkippedRow as reason:
                self.skipped.add(str(reason), record.line)

    def _warnings(self) -> list[str]:
        cut_off, failed = self.counts["cut_off"], self.counts["failed_verdicts"]
        warnings = {
            f"Prompts were left out: {self.skipped}.": self.skipped.reasons,
            f"{failed} answers got no score, and were left out.": failed,
            f"{cut_off} of {self.counts['answers']} answers were cut off at max_new_tokens. "
            "They are scored, and would be trained on, as if they ended there.": cut_off,
        }
        return [warning for warning, applies in warnings.items() if applies] + self.replies.warnings()
