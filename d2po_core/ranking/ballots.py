"""A job's verdicts in the form that leaderboards keep, and how several jobs' add up."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from statistics import fmean
from typing import Any

from d2po_core.data.records import Message
from d2po_core.evaluation.sitting import Rows
from d2po_core.ranking.ratings import Ballot
from d2po_core.scoring.assets import fingerprint
from d2po_core.specs.evaluation import Compared
from d2po_core.specs.tournaments import Tournament


def prompt_key(conversation: Sequence[Message]) -> str:
    return fingerprint(conversation)


def as_entrant(identity: dict[str, Any], spec: Compared | Tournament) -> dict[str, Any]:
    """A model that decodes otherwise is another entrant. Answers from a file have no version, and are what they are."""
    decoding = {"temperature": spec.temperature, "max_new_tokens": spec.max_new_tokens}
    return identity | decoding if "version" in identity else identity


def ballot_box(
    judge: dict[str, Any],
    rubric: str | None,
    prompt_set: tuple[str, str],
    entrants: Sequence[dict[str, Any]],
    ballots: Iterable[Ballot],
) -> dict[str, Any]:
    """`prompt_set` is a name for people and a key. Each entrant has a `name`, and all that decides its answers."""
    judge = {name: value for name, value in judge.items() if name not in ("decoding", "prompt")} | {"rubric": rubric}
    return {
        "board": fingerprint([judge, prompt_set[1]]),
        "judge": judge,
        "prompt_set": prompt_set[0],
        "entrants": [{"name": each["name"], "key": fingerprint(each)} for each in entrants],
        "ballots": list(ballots),
    }


def first_answers_share(verdict: str | float) -> float:
    """Of a pairwise verdict. A strong preference is one win, as any other."""
    return 2 - verdict if not isinstance(verdict, str) else 0.5 if verdict == "A=B" else float(verdict[0] == "A")


def ballots_of_evaluation(rows: Rows) -> Iterator[Ballot]:
    """The model is entrant 0, and its baseline is 1."""
    for row in rows:
        if all(verdict["value"] is not None for verdict in row["verdicts"]):
            shares = [(first_answers_share(each["value"]), each["model_shown_first"]) for each in row["verdicts"]]
            won = fmean(share if was_first else 1 - share for share, was_first in shares)
            sides = (((0, 1), won), ((1, 0), 1 - won))
            yield from (Ballot(prompt_key(row["prompt"]), (0, 1), places, weight) for places, weight in sides if weight)


def merge_boxes(boxes: Iterable[tuple[list[dict[str, str]], list[Any]]]) -> tuple[list[str], list[Ballot]]:
    """From entrants and ballots, the oldest first. The same models on the same prompt count once."""
    names: dict[str, str] = {}
    latest: dict[tuple[str, frozenset[int]], list[Ballot]] = {}
    for entrants, ballots in boxes:
        names |= {each["key"]: each["name"] for each in entrants}
        numbers, own = [list(names).index(each["key"]) for each in entrants], defaultdict(list)
        for prompt, models, places, weight in ballots:
            if len(distinct := frozenset(models := [numbers[model] for model in models])) == len(models):
                own[prompt, distinct].append(Ballot(prompt, models, tuple(places), weight))
        latest |= own
    uses = Counter(names.values())
    labels = [name if uses[name] == 1 else f"{name} ({key[:6]})" for key, name in names.items()]
    return labels, list(chain.from_iterable(latest.values()))
