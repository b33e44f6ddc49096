"""Tells a judge's own verdict from one that it quotes out of an answer."""

import re
from collections.abc import Iterable


def own_labels(pattern: re.Pattern[str], reply: str, answers: Iterable[str]) -> list[str]:
    """Where an answer holds something that looks like a verdict, only a label that ends the reply counts."""
    found = list(pattern.finditer(reply))
    if any(match[0] in answer for answer in answers for match in found):
        found = [match for match in found[-1:] if not re.search(r"\w", reply[match.end() :])]
    return [match[1] for match in found]
