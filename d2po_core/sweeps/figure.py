"""The D2PO paper's figure 5: each measure against γ."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from d2po_core.scoring.statistics import Values
from d2po_core.specs.sweeps import describe_settings
from d2po_core.sweeps.comparison import RunScores, Score

_MOST_PANELS = 4
_LONGEST_LABEL = 60


def draw_sweep(runs: Sequence[RunScores], path: Path) -> None:
    """Where γ does not vary, the runs stand side by side."""
    measures = list(dict.fromkeys(name for run in runs for name in run.scores))[:_MOST_PANELS]
    figure = Figure(figsize=(1 + 4.5 * len(measures), 4), layout="constrained")
    varies = len({run.objective["gamma"] for run in runs if "gamma" in run.objective}) > 1
    for axes, measure in zip(figure.subplots(1, len(measures), squeeze=False)[0], measures, strict=True):
        (_against_gamma if varies else _side_by_side)(axes, [run for run in runs if measure in run.scores], measure)
        axes.set_title(f"{measure}, with 95% intervals", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=150)


def _against_gamma(axes: Axes, runs: Sequence[RunScores], measure: str) -> None:
    lines = defaultdict(list)
    for run in runs:
        lines[_label(_without_gamma(run.settings)) or run.objective["name"]].append(run)
    for number, (label, own) in enumerate(lines.items()):
        own.sort(key=lambda run: run.objective.get("gamma", 1))
        scores, colour = [run.scores[measure] for run in own], f"C{number}"
        if "gamma" in own[0].objective:
            gammas = [run.objective["gamma"] for run in own]
            axes.errorbar(
                gammas,
                [each.value for each in scores],
                _reaches(scores),
                marker="o",
                capsize=3,
                color=colour,
                label=label,
            )
        else:
            axes.axhline(scores[0].value, color=colour, linestyle="--", label=label)
            axes.axhspan(scores[0].interval[0], scores[0].interval[1], color=colour, alpha=0.08)
    axes.set_xlabel("γ")
    axes.legend(frameon=False, fontsize=8)


def _side_by_side(axes: Axes, runs: Sequence[RunScores], measure: str) -> None:
    scores = [run.scores[measure] for run in runs]
    axes.errorbar([each.value for each in scores], range(len(runs)), xerr=_reaches(scores), fmt="o", capsize=3)
    axes.set_yticks(range(len(runs)), [_label(run.settings) for run in runs], fontsize=8)
    axes.invert_yaxis()


def _reaches(scores: Sequence[Score]) -> Values:
    reaches: Values = np.abs(np.array([each.interval for each in scores]).T - [each.value for each in scores])
    return reaches


def _without_gamma(settings: dict[str, Any]) -> dict[str, Any]:
    kept = {path: value for path, value in settings.items() if path.rpartition(".")[2] != "gamma"}
    kept = {path: _without_gamma(value) if isinstance(value, dict) else value for path, value in kept.items()}
    return {path: value for path, value in kept.items() if value != {}}


def _label(settings: dict[str, Any]) -> str:
    return describe_settings(settings)[-_LONGEST_LABEL:].replace("$", r"\$")  # two of them would enclose a formula
