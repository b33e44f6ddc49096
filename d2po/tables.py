"""Columns of text."""

from collections.abc import Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any

from pydantic import BaseModel


def describe_items(items: Sequence[Any], fields: Sequence[str]) -> str:
    """Fields may be dotted."""
    columns = [[field.rpartition(".")[2].upper(), *map(_cell, map(attrgetter(field), items))] for field in fields]
    return table(list(zip(*columns, strict=True)))


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, list):
        return ", ".join(map(_cell, value)) or "-"
    if isinstance(value, BaseModel):
        return " ".join(_cell(inner) for _, inner in value if inner not in (None, []))
    if isinstance(value, dict):
        return str(value.get("name", value))
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M}"
    return "-" if value is None else str(value).replace("\n", " ")


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
