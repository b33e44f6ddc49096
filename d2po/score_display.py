"""An evaluation's result as text for people."""

from typing import Any

from d2po_core.scoring.agreement import AGREEMENT_TESTS
from d2po_core.specs.evaluation import EVALUATIONS

_METRICS = dict.fromkeys(metric for evaluation in EVALUATIONS for metric in evaluation.metrics)


def describe_evaluation(result: dict[str, Any]) -> list[str]:
    against = f" against {result['baseline']['name']}" if result.get("baseline") else ""
    judged = f", {result['prompts']} prompts judged by {result['judge']['name']}" if "judge" in result else ""
    lines = [f"{result['benchmark']}: {result['model']['name']}{against}{judged}", *describe_scores(result)]
    if usage := result.get("usage"):
        cost = "" if usage.get("cost") is None else f", at a cost of {usage['cost']:.4g}"
        lines.append(
            f"  {usage['calls']} calls with {usage['prompt_tokens'] + usage['completion_tokens']:,} tokens{cost}"
        )
    if gate := result["gate"]:
        value = "missing" if gate["value"] is None else f"{gate['value']:.2f}"
        figure = f"{gate['metric']}'s {'lower bound' if gate['bound'] == 'lower' else 'estimate'}"
        lines.append(
            f"  Gate {'passed' if gate['passed'] else 'FAILED'}: {figure} is {value}; the bar is {gate['above']:g}"
        )
    return lines


def describe_scores(result: dict[str, Any]) -> list[str]:
    lines = []
    for metric in _METRICS:
        if result.get(metric) is not None:
            interval = result.get(f"{metric}_interval")
            lines.append(
                f"{metric} {result[metric]:.2f}"
                + (" (95% interval {:.2f} to {:.2f})".format(*interval) if interval else "")
            )
    for name in ("by_turn", "by_category"):
        lines += (
            [f"{name}: " + ", ".join(f"{key} {value:.2f}" for key, value in result[name].items())]
            if name in result
            else []
        )
    for name, task in result.get("tasks", {}).items():
        sides = ", ".join(f"{side} {task[side]:.1f}" for side in ("base", "model") if side in task)
        lines.append(f"{name}, {task['shots']}-shot {task['metric']}: {sides}")
    if "style_pool" in result:
        lines.append(f"style control was fitted on: {', '.join(result['style_pool'])}")
    for side, lengths in result.get("lengths", {}).items():
        lines.append(
            f"{side} answers: {lengths['mean_characters']:.0f} characters on average; {lengths['cut_off']} cut off"
        )
    for name, whom in AGREEMENT_TESTS.items():
        if summary := result.get(name):
            lines.append(f"the judge agreed with {whom}: {summary['rate']:.0%} of {summary['count']}")
    if result.get("benchmark") not in (None, "custom", "capabilities"):
        reasons = "; ".join(result["not_comparable_because"])
        lines.append(
            f"not comparable with the leaderboard: {reasons}" if reasons else "comparable with the leaderboard"
        )
    return [f"  {line}" for line in lines + [f"Warning: {warning}" for warning in result["warnings"]]]
