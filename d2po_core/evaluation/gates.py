"""Whether a result clears its spec's bar."""

from typing import Any

from d2po_core.specs.evaluation import Gated


def check_gate(spec: Gated, result: dict[str, Any]) -> dict[str, Any] | None:
    """A figure that could not be computed clears nothing."""
    if not (gate := spec.gate):
        return None
    metric = gate.metric or spec.metrics[0]
    value = (result.get(f"{metric}_interval") or [None])[0] if gate.bound == "lower" else result.get(metric)
    passed = value is not None and bool(value > gate.above)
    return gate.model_dump() | {"metric": metric, "value": value, "passed": passed}
