"""Warns when the chosen responses become much less likely. A loss can fall while that happens, and often does."""

import math
from dataclasses import dataclass
from typing import Any

from d2po_core.host import Reporter

_DROP = math.log(2)
"""In nats a token: each is then half as likely as before."""


@dataclass
class CollapseWatch:
    reporter: Reporter
    reference_is_start: bool
    """Then every update shows the drop. Otherwise only validations do."""
    held_out_before: float | None
    has_warned: bool = False

    def see(self, step: int, metrics: dict[str, Any]) -> None:
        drops = [-metrics.get("log_ratio_chosen", 0) * self.reference_is_start]
        if self.held_out_before is not None and "validation" in metrics:
            drops.append(self.held_out_before - metrics["validation"]["logp_chosen"])
        if max(drops) > _DROP and not self.has_warned:
            self.has_warned = True
            self.reporter.event(
                "warning",
                f"The chosen responses are collapsing: at step {step} their tokens are {math.exp(-max(drops)):.0%} as "
                "likely as before training. Lower training.learning_rate, raise objective.beta, or set "
                "objective.nll_weight.",
                code="chosen_likelihood_collapse",
                step=step,
            )
