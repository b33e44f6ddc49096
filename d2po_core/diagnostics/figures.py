"""Draws an analysis."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_POINTS = 64
_FEWEST_RESPONSES = 0.05
"""Positions that a smaller share of the responses reaches are noise, and are left out of the pictures."""


def _by_position(axes: Axes, analysis: dict[str, Any], series: dict[str, str]) -> None:
    counts = np.array(analysis["by_position"]["responses"])
    positions = np.flatnonzero(counts >= _FEWEST_RESPONSES * counts[0])
    groups = np.array_split(positions, min(_POINTS, len(positions)))
    for name, label in series.items():
        values = np.array(analysis["by_position"][name])
        means = [np.average(values[group], weights=counts[group]) for group in groups]
        axes.plot([group.mean() for group in groups], means, label=label)
    axes.set_xlabel("Position in the response")
    axes.set_ylim(bottom=0)


def _kl(axes: Axes, analysis: dict[str, Any]) -> None:
    _by_position(axes, analysis, {"kl": "KL(model ‖ reference)"})
    axes.set(title="Where training moved the model", ylabel="Nats a token")


def _probability(axes: Axes, analysis: dict[str, Any]) -> None:
    _by_position(axes, analysis, {"probability": "Model", "reference_probability": "Reference"})
    axes.set(title="How predictable the responses are", ylabel="Mean probability of the token")


def _margin(axes: Axes, analysis: dict[str, Any]) -> None:
    margin = analysis["reference_margin"]
    axes.stairs(margin["counts"], margin["edges"], fill=True)
    axes.axvline(margin["mean"], color="black", label=f"Mean {margin['mean']:.1f}, deviation {margin['deviation']:.1f}")
    axes.set(title="The reference's margin", xlabel="log p(rejected) − log p(chosen)", ylabel="Pairs")


def _loss(axes: Axes, analysis: dict[str, Any]) -> None:
    bins = analysis["loss_by_length_gap"]
    for name, label in (("dpo_loss", "DPO"), ("d2po_loss", "D2PO")):
        axes.plot([each["mean_gap"] for each in bins], [each[name] for each in bins], marker="o", label=label)
    axes.set(title="Loss against the length gap", xlabel="Tokens of chosen − tokens of rejected", ylabel="Mean loss")


_FIGURES: dict[str, Callable[[Axes, dict[str, Any]], None]] = {
    "kl-by-position.png": _kl,
    "probability-by-position.png": _probability,
    "reference-margin.png": _margin,
    "loss-by-length-gap.png": _loss,
}


def draw_figures(analysis: dict[str, Any], folder: Path) -> None:
    for name, draw in _FIGURES.items():
        figure = Figure(figsize=(6.4, 4), layout="constrained")
        axes = figure.subplots()
        draw(axes, analysis)
        axes.legend(frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(folder / name, dpi=150)
