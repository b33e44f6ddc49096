"""Sweeps, tournaments and leaderboards as text for people."""

from typing import Any

from d2po.tables import table
from d2po_core.specs.sweeps import describe_settings


def _with_interval(value: float | None, interval: list[float] | None, digits: int) -> str:
    return (
        "-"
        if value is None or not interval
        else f"{value:.{digits}f} ({interval[0]:.{digits}f} to {interval[1]:.{digits}f})"
    )


def describe_ratings(rated: dict[str, Any]) -> list[str]:
    figures = {"elo": 0, "plackett_luce": 0, "borda": 2}
    figures = {
        name: digits for name, digits in figures.items() if any(row.get(name) is not None for row in rated["standings"])
    }
    rows = [
        [
            row["name"],
            str(row["tier"]),
            *(_with_interval(row.get(n), row.get(f"{n}_interval"), d) for n, d in figures.items()),
            str(row["prompts"]),
        ]
        for row in rated["standings"]
    ]
    return [table([["MODEL", "TIER", *map(str.upper, figures), "PROMPTS"], *rows]), *rated["notes"]]


def describe_tournament(result: dict[str, Any]) -> list[str]:
    used = f"{result['verdicts']} verdicts by {result['judge']['name']}."
    return [*describe_ratings(result), f"{used} `d2po leaderboard {result['leaderboard']}` adds other jobs'."]


def describe_sweep(result: dict[str, Any]) -> list[str]:
    measures = list(dict.fromkeys(name for row in result["runs"] for name in row["scores"]))
    rows = [
        [row["id"], row["status"], describe_settings(row["settings"])]
        + [_with_interval(**row["scores"][name], digits=1) if name in row["scores"] else "-" for name in measures]
        for row in result["runs"]
    ]
    lines = [table([["RUN", "STATUS", "SETTINGS", *map(str.upper, measures)], *rows])]
    return lines + (describe_tournament(result["tournament"]) if "tournament" in result else [])
