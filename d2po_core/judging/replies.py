"""Keeps each verdict and answer as it arrives, under everything that could change it: none is bought twice."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from d2po_core.errors import BudgetExceededError, EvaluationFailedError, Interrupted
from d2po_core.host import Reporter

Usage = Mapping[str, float]
"""`calls`, `prompt_tokens`, `completion_tokens` and `cost`."""


@dataclass(frozen=True)
class Reply:
    value: dict[str, Any]
    failure: str | None = None
    """Why there is no value. A failure is never kept."""
    usage: Usage = field(default_factory=dict)
    is_fatal: bool = False
    """No other request would fare better."""


Produce = Callable[[list[int], Callable[[], bool]], Iterator[tuple[int, Reply]]]
"""Answers the requests with these indices in any order. Once told to stop, it finishes only what it has begun."""


class ReplyStore(Protocol):
    def recall(self, keys: Sequence[str]) -> dict[str, dict[str, Any]]: ...

    def keep(self, values: Mapping[str, dict[str, Any]], usage: Usage) -> None:
        """Also adds to the job's usage."""

    def usage(self) -> Usage:
        """Of all the job's attempts."""

    def turn_at(self, server: str) -> AbstractContextManager[None]:
        """Wait until no other job is calling the server."""


@dataclass
class Replies:
    store: ReplyStore
    reporter: Reporter
    max_cost: float | None = None
    recalled: Counter[str] = field(default_factory=Counter)
    """How many needed no call, by phase."""
    around: tuple[int, int] = (0, 0)
    """For the progress of work that is asked for in parts: the requests before this part, and those after."""
    cut_for_the_judge: Counter[bool] = field(default_factory=Counter)
    """A reward model's scores, by whether the answer was cut to its context. Each order of a pair counts."""

    def warnings(self) -> list[str]:
        percent = 100 * self.cut_for_the_judge[True] / (self.cut_for_the_judge.total() or 1)
        return [f"{percent:.3g}% of the answers were cut to the reward model's context."] if percent else []

    def get(
        self, phase: str, who: Any, requests: Sequence[Any], produce: Produce, failure_share: float = 0
    ) -> list[Reply]:
        """One reply for each request. `who` and the requests are JSON that decides a reply in full."""
        keys = [
            hashlib.sha256(json.dumps([phase, who, each], sort_keys=True).encode()).hexdigest() for each in requests
        ]
        found = {key: Reply(value) for key, value in self.store.recall(keys).items()}
        self.recalled[phase] += len(found)
        missing = list({key: index for index, key in enumerate(keys) if key not in found}.values())
        total, cost = len(found) + len(missing), self.store.usage().get("cost", 0)
        failures: list[Reply] = []

        def has_failed() -> bool:
            return len(failures) > failure_share * total or any(reply.is_fatal for reply in failures)

        def is_spent() -> bool:
            return self.max_cost is not None and cost >= self.max_cost

        def should_stop() -> bool:
            return has_failed() or self.reporter.stop_requested()

        def report() -> None:
            self.reporter.progress(phase, self.around[0] + len(found), total + sum(self.around))

        report()
        for index, reply in produce(missing, lambda: should_stop() or is_spent()) if missing else ():
            cost += reply.usage.get("cost", 0)
            failures += [reply] * bool(reply.failure)
            self.store.keep({} if reply.failure else {keys[index]: reply.value}, reply.usage)
            found[keys[index]] = reply
            report()
        if self.reporter.stop_requested():
            raise Interrupted
        kept = f"The {len(found) - len(failures)} of {total} that succeeded are kept"
        if is_spent() and (failures or len(found) < total):
            raise BudgetExceededError(
                f"The calls have cost {cost:.4g}, which reaches max_cost. {kept}: submit it again to go on.",
                field="max_cost",
            )
        if has_failed():
            cause = next((reply for reply in failures if reply.is_fatal), failures[0])
            raise EvaluationFailedError(
                f"While {phase}, {len(failures)} request(s) failed for good. {cause.failure:.500} "
                f"{kept}, and resuming the job asks only for the rest."
            )
        return [found[key] for key in keys]
