"""What the data will teach that its owner may not expect. The job and its preview both report this."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from d2po_core.data.example import Example
from d2po_core.data.faults import LINES_KEPT
from d2po_core.data.records import read_records
from d2po_core.objectives.weights import LARGEST_WEIGHT, NEGLIGIBLE_WEIGHT, Reach, grows, last_growing_position
from d2po_core.specs.objectives import KTO, SFT, Decay, Objective

_LENGTH_BIAS = 0.7
_MANY_ENDINGS = 0.25
_KTO_IMBALANCE = 2


@dataclass
class Findings:
    """Counts over the training examples. Of a list, the best and the worst response count."""

    objective: Objective
    examples: int = 0
    pairs: int = 0
    chosen_longer: float = 0
    chosen_tokens: int = 0
    rejected_tokens: int = 0
    lone_desirable: int = 0
    faint: int = 0
    endings_missed: int = 0
    leaks: dict[str, Any] | None = None

    def add(self, example: Example, reaches: list[Reach]) -> None:
        self.examples += 1
        self.faint += all(reach.is_faint for reach in reaches)
        self.endings_missed += any(reach.misses_ending for reach in reaches)
        if len(example.responses) == 1:
            self.lone_desirable += example.ranks[0] == 0
            return
        chosen, rejected = len(example.responses[0]), len(example.responses[-1])
        self.pairs += 1
        self.chosen_longer += (chosen > rejected) + (chosen == rejected) / 2
        self.chosen_tokens += chosen
        self.rejected_tokens += rejected

    def find_leaks(self, records: Path, validation: Path) -> None:
        prompts = {record.prompt_digest() for record in read_records(validation)}
        leaked, lines = set[bytes](), list[int]()
        for record in read_records(records):
            if (digest := record.prompt_digest()) in prompts:
                leaked.add(digest)
                lines += [record.line] * (len(lines) < LINES_KEPT)
        self.leaks = {"count": len(leaked), "of": len(prompts), "lines": lines}

    def summary(self) -> dict[str, Any]:
        bias = self.pairs and {
            "chosen_longer_share": self.chosen_longer / self.pairs,
            "mean_chosen_tokens": self.chosen_tokens / self.pairs,
            "mean_rejected_tokens": self.rejected_tokens / self.pairs,
        }
        return {
            "length_bias": bias or None,
            "faint_share": self.faint / self.examples,
            "endings_missed_share": self.endings_missed / self.examples,
            "leaked_prompts": self.leaks,
        }

    def warnings(self) -> Iterator[tuple[str, str]]:
        """Each with its stable code."""
        if self.leaks and self.leaks["count"]:
            yield (
                "leaked_prompts",
                f"{self.leaks['count']} of the validation_dataset's {self.leaks['of']} prompts are also trained on, "
                "so held-out results will look better than they are.",
            )
        if isinstance(self.objective, Decay):
            yield from self._decay_warnings(self.objective)
        if isinstance(self.objective, KTO):
            yield from self._kto_warnings(self.objective)
        share = self.chosen_longer / self.pairs if self.pairs else 0.5
        beyond_chance = abs(share - 0.5) * math.sqrt(self.pairs) > 1  # two standard errors
        if max(share, 1 - share) > _LENGTH_BIAS and beyond_chance and not isinstance(self.objective, SFT):
            yield (
                "length_bias",
                f"The chosen response is the {'longer' if share > 0.5 else 'shorter'} one in "
                f"{max(share, 1 - share):.0%} of the pairs, so the model may learn length in place of quality.",
            )

    def _decay_warnings(self, decay: Decay) -> Iterator[tuple[str, str]]:
        if grows(self.objective):
            yield (
                "gamma_above_one",
                "With objective.gamma above 1, later tokens weigh more, which made one of the paper's models collapse. "
                f"Weights stop growing at token {last_growing_position(decay)}, near {LARGEST_WEIGHT:.0e}.",
            )
        if self.faint:
            cure = "set objective.origin to 'response'" if decay.origin == "prompt" else "trim their shared openings"
            yield (
                "faint_pairs",
                f"The decay leaves {self.faint} of {self.examples} pairs with under {NEGLIGIBLE_WEIGHT:.0%} of their "
                f"weight where the responses differ. Change objective.gamma, or {cure}.",
            )
        if self.endings_missed > _MANY_ENDINGS * self.examples:
            yield (
                "endings_missed",
                f"In {self.endings_missed} of {self.examples} pairs the decay ends before a response does. If they are "
                "told apart by a final answer or a tool call, that is not learned: use a slower decay, or dpo.",
            )

    def _kto_warnings(self, kto: KTO) -> Iterator[tuple[str, str]]:
        desirable = self.lone_desirable + self.pairs / 2
        weighed = desirable * kto.desirable_weight, (self.examples - desirable) * kto.undesirable_weight
        if max(weighed) > _KTO_IMBALANCE * min(weighed):
            yield (
                "unbalanced_labels",
                f"{desirable / self.examples:.0%} of the responses are desirable. KTO learns best when both kinds "
                "weigh about the same in total: see objective.desirable_weight and objective.undesirable_weight.",
            )
