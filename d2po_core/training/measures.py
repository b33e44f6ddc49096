"""The loss of a pair with the figures reported beside it, and their means over held-out pairs."""

from dataclasses import dataclass
from statistics import fmean

from torch import Tensor

from d2po_core.engine.engine import Engine, Scores
from d2po_core.engine.reference import FrozenScores
from d2po_core.objectives import needed_lengths, pair_loss, rewards
from d2po_core.specs import Objective
from d2po_core.training.data import PreparedData

Figures = dict[str, float]
_SCORED_TOGETHER = 256


def mean_figures(rows: list[Figures]) -> Figures:
    return {name: fmean(row[name] for row in rows) for name in rows[0]}


def _win(margin: float) -> float:
    return 0.5 if margin == 0 else float(margin > 0)


def _likelihoods(scores: Scores) -> Figures:
    chosen, rejected = (response.detach().double().mean().item() for response in scores)
    return {"logp_chosen": chosen, "logp_rejected": rejected}


@dataclass(frozen=True)
class Measures:
    objective: Objective
    data: PreparedData
    reference: FrozenScores | None

    def loss(self, index: int, scores: Scores) -> tuple[Tensor, Figures]:
        lengths = [len(response) for response in scores]
        reference = self.reference.get(index, lengths) if self.reference else None
        chosen, rejected = rewards(self.objective, self.data.corpus[index], scores, reference)
        loss = pair_loss(chosen, rejected)
        margin = (chosen - rejected).item()
        return loss, {
            "loss": loss.item(),
            "reward_chosen": chosen.item(),
            "reward_rejected": rejected.item(),
            "reward_margin": margin,
            "reward_accuracy": _win(margin),
            **_likelihoods(scores),
        }

    def held_out_before(self, start: FrozenScores) -> Figures:
        corpus = self.data.corpus
        return mean_figures([self._held_out(i, start.get(i, corpus[i].lengths)) for i in self.data.held_out.tolist()])

    def held_out_now(self, engine: Engine) -> Figures:
        rows = []
        for first in range(0, len(self.data.held_out), _SCORED_TOGETHER):
            indices = self.data.held_out[first : first + _SCORED_TOGETHER].tolist()
            scored = engine.score([self.data.corpus[index] for index in indices])
            rows += [self._held_out(index, scores) for index, scores in zip(indices, scored, strict=True)]
        return mean_figures(rows)

    def _held_out(self, index: int, uncut: Scores) -> Figures:
        """`accuracy` compares mean token log-probabilities on uncut responses, so no γ, β or reference enters it."""
        lengths = needed_lengths(self.objective, self.data.corpus[index])
        _, figures = self.loss(index, [scores[:length] for scores, length in zip(uncut, lengths, strict=True)])
        likelihoods = _likelihoods(uncut)
        return figures | likelihoods | {"accuracy": _win(likelihoods["logp_chosen"] - likelihoods["logp_rejected"])}
