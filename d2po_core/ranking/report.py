"""Plays a tournament out, and says what it has shown."""

import math
from collections.abc import Sequence

import numpy as np

from d2po_core.errors import EvaluationFailedError
from d2po_core.evaluation.sitting import Result
from d2po_core.ranking.judged import JudgedArena
from d2po_core.ranking.ratings import rate
from d2po_core.ranking.tournament import Contests, Standing
from d2po_core.scoring.statistics import sigmoid
from d2po_core.specs.tournaments import Tournament


def run_tournament(arena: JudgedArena, names: Sequence[str]) -> Result:
    spec = arena.spec
    contests = Contests(arena, len(names), spec.epsilon, spec.delta, spec.group_size)
    standing = contests.rank() if spec.goal == "ranking" else contests.find_best()
    if not arena.ballots:
        reason = arena.failures[0].reply if arena.failures else "The budget does not buy one for each group."
        raise EvaluationFailedError(f"No prompt got a usable verdict. {reason:.400}")
    evidence = contests.evidence
    cycles = [[names[model] for model in cycle] for cycle in evidence.cycles()]
    warnings = [f"These each beat the next, in a circle: {', '.join(cycle)}." for cycle in cycles[:5]]
    warnings += [f"{len(arena.failures)} verdicts failed. {each.reply:.200}" for each in arena.failures[:1]]
    conclusion = _conclusion(spec, standing, names[standing.order[0]])
    return {
        "goal": spec.goal,
        "best": names[standing.order[0]],
        "ranking": [names[model] for model in standing.order] if spec.goal == "ranking" else None,
        "has_clear_winner": standing.has_clear_winner,
        "epsilon_reached": standing.epsilon,
        "delta": spec.delta,
        "stopped_by": standing.stopped_by,
        "conclusion": conclusion,
        "cycles": cycles,
        "contests": [
            {"models": [names[i], names[j]], "samples": int(count), "win_rate": float(evidence.wins[i, j] / count)}
            | {
                "win_rate_interval": [
                    float(sigmoid(-evidence.most_lead[j, i])),
                    float(sigmoid(evidence.most_lead[i, j])),
                ]
            }
            for (i, j), count in np.ndenumerate(np.triu(evidence.counts))
            if count
        ],
        **rate(names, arena.ballots),
        "judge": arena.judge.identity,
        "prompts": arena.prompts,
        "verdicts": arena.calls,
        "failed_verdicts": len(arena.failures),
        "answers_written": {name: len(entrant.answers) for name, entrant in zip(names, arena.entrants, strict=True)},
        "recalled": dict(arena.replies.recalled),
        "warnings": warnings + arena.replies.warnings() + [conclusion] * (standing.stopped_by != "evidence"),
    }


def _conclusion(spec: Tournament, standing: Standing, best: str) -> str:
    if standing.epsilon is None:
        return f"The verdicts contradict Plackett-Luce, so nothing is guaranteed. {best} is an estimate."
    rivals = "no model beats one that is ranked above it" if spec.goal == "ranking" else "no other model beats it"
    claim = f"{rivals} more than {math.ceil(1000 * (0.5 + standing.epsilon)) / 10:g}% of the time"
    claim = "it beats every other model" if standing.has_clear_winner and spec.goal == "best" else claim
    short = f"The {standing.stopped_by} ran out at ε = {standing.epsilon:.3f}, short of {spec.epsilon:g}. "
    return (
        f"{short * (standing.stopped_by != 'evidence')}{best} comes first. "
        f"With {100 * (1 - spec.delta):.10g}% confidence, and if its judge follows Plackett-Luce, {claim}."
    )
