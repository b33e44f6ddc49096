"""The loss of an example with the figures reported beside it, and their means over held-out examples."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from torch import Tensor

from d2po_core.engine.engine import Engine, Scores
from d2po_core.engine.reference import FrozenScores
from d2po_core.objectives.losses import Update, example_loss
from d2po_core.objectives.weights import needed_lengths
from d2po_core.specs.objectives import KTO, SFT, Objective
from d2po_core.training.data import PreparedData

Figures = dict[str, float]
Scoring = Callable[[Sequence[int]], Iterator[Scores]]
"""A policy's scores of whole examples, by their indices."""
_SCORED_TOGETHER = 256


def mean_figures(rows: list[Figures]) -> Figures:
    """Each over the rows that have it: an unpaired row has only one side."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: fmean(row[name] for row in rows if name in row) for name in names}


def _win(margin: float) -> float:
    return 0.5 if margin == 0 else float(margin > 0)


def _sides(ranks: Sequence[int]) -> dict[str, int]:
    """Which responses are reported: of a list, the best and the worst."""
    return {side: at for side, at, has in (("chosen", 0, not ranks[0]), ("rejected", -1, ranks[-1])) if has}


def _mean(scores: Tensor) -> float:
    return scores.detach().double().mean().item()


@dataclass(frozen=True)
class Measures:
    objective: Objective
    data: PreparedData
    reference: FrozenScores | None
    wins_by_prompt: dict[str, float] = field(default_factory=dict)
    """The latest held-out accuracy, for each prompt's digest."""

    def by_engine(self, engine: Engine) -> Scoring:
        def score(indices: Sequence[int]) -> Iterator[Scores]:
            for first in range(0, len(indices), _SCORED_TOGETHER):
                yield from engine.score([self.data.corpus[i] for i in indices[first : first + _SCORED_TOGETHER]])

        return score

    def update(self, indices: Sequence[int], step: int, policy: Scoring) -> Update:
        """For KTO this takes a forward pass, since its baseline must be known before any gradient."""
        chosen_tokens = fmean(sum(self.data.corpus[index].chosen_lengths) for index in indices)
        baseline = 0.0
        if isinstance(self.objective, KTO) and self.reference:
            rows = [self.data.mismatched(index) for index in indices]
            pairs = zip(policy(rows), self.reference.whole(rows), strict=True)
            baseline = max(0.0, fmean((own.double() - other).sum().item() for [own], [other] in pairs))
        return Update(chosen_tokens, baseline, seed=(self.data.schedule.training.seed, step))

    def loss(self, index: int, scores: Scores, update: Update) -> tuple[Tensor, Figures]:
        example = self.data.corpus[index]
        reference = self.reference.get(index, [len(response) for response in scores]) if self.reference else None
        update = replace(update, seed=(*update.seed, index))
        loss, rewards = example_loss(self.objective, example, scores, reference, update)
        sides = _sides(example.ranks)
        figures = {"loss": loss.item()} | {f"logp_{s}": _mean(scores[at]) for s, at in sides.items() if len(scores[at])}
        if isinstance(self.objective, SFT):
            return loss, figures
        figures |= {f"reward_{side}": rewards[at] for side, at in sides.items()}
        if len(sides) == 2:
            figures["reward_margin"] = rewards[0] - rewards[-1]
        # An unpaired response is held against KTO's baseline.
        bar = self.objective.beta * update.kl_baseline
        figures["reward_accuracy"] = _win(figures.get("reward_chosen", bar) - figures.get("reward_rejected", bar))
        if isinstance(self.objective, KTO):
            figures["kl_baseline"] = update.kl_baseline
        if reference and "chosen" in sides:
            figures["log_ratio_chosen"] = _mean(scores[0] - reference[0])
        return loss, figures

    def held_out(self, policy: Scoring) -> Figures:
        indices = self.data.held_out.tolist()
        update = self.update(indices, 0, policy)
        rows = [self._held_out(*each, update) for each in zip(indices, policy(indices), strict=True)]
        wins = defaultdict(list)
        for index, row in zip(indices, rows, strict=True):
            if "accuracy" in row:
                wins[self.data.corpus.prompt_digest(index).hex()].append(row["accuracy"])
        self.wins_by_prompt.update((prompt, fmean(own)) for prompt, own in wins.items())
        return mean_figures(rows)

    def _held_out(self, index: int, uncut: Scores, update: Update) -> Figures:
        """`accuracy` compares mean token log-probabilities on uncut responses, so no γ, β or reference enters it."""
        example = self.data.corpus[index]
        lengths = needed_lengths(self.objective, example)
        _, figures = self.loss(index, [scores[:n] for scores, n in zip(uncut, lengths, strict=True)], update)
        figures |= {f"logp_{side}": _mean(uncut[at]) for side, at in _sides(example.ranks).items()}
        if len(uncut) > 1:
            figures["accuracy"] = _win(figures["logp_chosen"] - figures["logp_rejected"])
        return figures
