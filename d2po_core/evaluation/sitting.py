"""What every judged benchmark works with, and what it records of itself."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from d2po_core.data.prompts import evenly
from d2po_core.data.records import Record
from d2po_core.errors import EvaluationFailedError
from d2po_core.generation.writers import Answer, Prompt, Writer, seeded_prompt
from d2po_core.judging.asks import Ask, Form, Judge, Template, Verdict
from d2po_core.judging.replies import Replies
from d2po_core.scoring.assets import Asset, fingerprint
from d2po_core.specs.evaluation import Judged

T = TypeVar("T")
Result = dict[str, Any]
Rows = list[dict[str, Any]]
"""One for each judged answer, as `GET /jobs/{id}/verdicts` has them."""


@dataclass
class Sitting:
    spec: Judged
    writer: Writer
    judge: Judge
    replies: Replies
    fetch: Callable[[Asset], Path]
    exports: Path
    baseline: Writer | None = None
    """None for the benchmark's own."""
    assets: dict[str, str] = field(default_factory=dict)
    departures: list[str] = field(default_factory=list)
    """From the public leaderboard's setting."""
    warnings: list[str] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)

    def load(self, asset: Asset) -> Any:
        content = asset.read(self.fetch(asset))
        self.assets[asset.name] = fingerprint(content)
        self.departs(asset.official not in (None, self.assets[asset.name]), f"{asset.name} is not the official file")
        return content

    def departs(self, condition: Any, how: str) -> None:
        self.departures += [how] * bool(condition)

    def sample(self, items: Sequence[T]) -> list[T]:
        drawn = evenly(items, self.spec.max_prompts)
        self.departs(len(drawn) < len(items), f"it covers {len(drawn)} of the {len(items)} questions")
        return drawn

    def prompt(self, id_: str, record: Record, temperature: float, turn: int = 0) -> Prompt:
        return replace(seeded_prompt(record, self.spec, temperature, turn), id=id_, turn=turn)

    def decide(self, asks: Sequence[Ask]) -> list[Verdict]:
        verdicts = self.judge.decide(asks, self.replies, self.spec.max_failure_share)
        self.verdicts += verdicts
        return verdicts

    def require_scores(self, rows: Rows) -> None:
        if all(row["score"] is None for row in rows):
            raise EvaluationFailedError(f"No prompt got a usable verdict. {self._failures()[0].reply:.400}")

    def export(self, name: str, rows: Iterable[dict[str, Any]]) -> None:
        text = json.dumps(list(rows), indent=2) if name.endswith(".json") else "\n".join(map(json.dumps, rows))
        (self.exports / name).write_text(text + "\n", encoding="utf-8")

    def conclude(self, scores: Result, form: Form, template: Template, official_judges: Sequence[str]) -> Result:
        """Add what is needed to tell whether two scores can be compared."""
        judge, failures = self.judge.identity, self._failures()
        is_official = judge["name"] in official_judges and "server" in judge
        self.departs(official_judges and not is_official, f"the judge is not {next(iter(official_judges), '')}")
        changed = sorted(
            name for name, value in judge.get("options", {}).items() if form.options.get(name, value) != value
        )
        self.departs(changed, f"the judge's options change {', '.join(changed)}")
        if failures:
            self.warnings.append(f"{len(failures)} verdicts failed and were left out. {failures[0].reply:.200}")
        if all("answers" in each.identity for each in (self.writer, self.baseline) if each):
            scores = scores | {"decoding": None}  # how uploaded answers were written is not known
        return scores | {
            "model": self.writer.identity,
            "judge": judge | {"decoding": form.options if "server" in judge else None, "prompt": fingerprint(template)},
            "assets": self.assets,
            "comparable_with_leaderboard": not self.departures,
            "not_comparable_because": self.departures,
            "verdicts": len(self.verdicts),
            "failed_verdicts": len(failures),
            "recalled": dict(self.replies.recalled),
            "warnings": self.warnings + self.replies.warnings() + scores.get("warnings", []),
        }

    def _failures(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.value is None]


def describe_lengths(answers: Sequence[Answer]) -> Result:
    tokens = [answer.tokens for answer in answers if answer.tokens is not None]
    return {
        "mean_tokens": fmean(tokens) if tokens else None,
        "mean_characters": fmean(len(answer.text) for answer in answers),
        "cut_off": sum(answer.cut_off for answer in answers),
    }
