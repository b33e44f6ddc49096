"""Reads single values, which CSV stores as text and people spell in many ways."""

import ast
import json
import math
import re
from functools import lru_cache
from typing import Any

from d2po_core.data.faults import MalformedRow

_FLAGS = dict.fromkeys(("true", "yes", "1", "1.0"), True) | dict.fromkeys(("false", "no", "0", "0.0"), False)
_NO_NUMBER = ("", "n/a", "na", "nan", "none", "null")
_DECIMAL_COMMA = re.compile(r"-?\d+,(\d{1,2}|\d{4,})|-?0,\d+")  # 1,234 could be a thousand
_LONGEST_PYTHON_LITERAL = 2**20


@lru_cache(maxsize=1024)
def column_name(header: str) -> str:
    return "_".join(header.lstrip("\ufeff").lower().replace("-", " ").split())


def text(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise MalformedRow(f"'{name}' must be text")
    return value


def flag(value: Any, name: str) -> bool:
    if (spelling := str(value).strip().lower()) not in _FLAGS:
        raise MalformedRow(f"'{name}' is {value!r:.40}; expected true or false")
    return _FLAGS[spelling]


def number(value: Any, name: str) -> float | None:
    """None where the rating is missing."""
    spelling = str(value).strip().lower().replace("−", "-")
    if spelling in _NO_NUMBER:
        return None
    try:
        result = float(spelling.replace(",", ".") if _DECIMAL_COMMA.fullmatch(spelling) else spelling)
    except ValueError:
        result = math.inf
    if not math.isfinite(result):
        raise MalformedRow(f"'{name}' is {value!r:.40}; expected a number such as 4.5")
    return result


def parsed(value: Any, name: str, expected: type | tuple[type, ...] = list) -> Any:
    """A list or object that people store as such, as JSON text, or as the Python literal that pandas writes."""
    if isinstance(value, str):
        value = _decode(value, name)
    if not isinstance(value, expected):
        raise MalformedRow(f"'{name}' must be a JSON {'list' if expected is list else 'object'}")
    return value


def _decode(value: str, name: str) -> Any:
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        pass
    try:
        tree = ast.parse(value.strip()[:_LONGEST_PYTHON_LITERAL], mode="eval")
        result = ast.literal_eval(tree)
        json.dumps(result, sort_keys=True)  # no bytes, sets or mixed keys
        # NumPy prints ['a' 'b'] with no comma, which Python would read as one string.
        if not (isinstance(result, list) and len(result) == 1 and re.search(r"""['"]\s+['"]""", value)):
            return result
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        pass
    raise MalformedRow(f"'{name}' is not valid JSON")
