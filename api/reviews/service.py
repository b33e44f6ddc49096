"""Shows an evaluation's answers without names and in a secret order, and counts the votes."""

import hmac
import json
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Self

import numpy as np
from sqlalchemy import select

from api.jobs.reading import evaluations_hint, read_job
from d2po_core.data.messages import said
from d2po_core.errors import ConflictError, NotFoundError
from d2po_core.scoring.statistics import wilson_interval
from d2po_core.specs import Reading
from d2po_store import ledger
from d2po_store.datasets import add_upload
from d2po_store.objects import Objects
from d2po_store.store import Store
from d2po_store.tables import DatasetRow, JobRow, VoteRow
from d2po_store.views.evaluations import JudgedAnswer
from d2po_store.views.reviews import BlindPair, Review, ReviewTurn, Share

_FILES_INDEXED = 32


@dataclass(frozen=True)
class BlindReview:
    store: Store
    job: JobRow

    @classmethod
    def of(cls, store: Store, job_id: str) -> Self:
        job = read_job(store, job_id)
        if (
            "verdicts" not in job.artifacts
            or not (job.result or {}).get("baseline")
            or "judge" not in (job.result or {})
        ):
            raise ConflictError(
                f"Only an evaluation that has compared two models can be reviewed. {evaluations_hint(job)}"
            )
        return cls(store, job)

    def next_turn(self, reviewer: str, secret: str) -> ReviewTurn:
        total = len(self._line_starts) - 1
        with self.store.read() as session:
            done = set(session.scalars(select(VoteRow.item).filter_by(job_id=self.job.id, reviewer=reviewer)))
        # Each reviewer has an order of their own, so that several who stop early have covered different prompts.
        order = self._lots(reviewer, secret).permutation(total).tolist()
        if (item := next((each for each in order if each not in done), None)) is None:
            return ReviewTurn(pair=None, done=len(done), total=total)
        row = self._row(item)
        left, right = _in_order(row, model_first=self._is_model_left(reviewer, secret, item))
        return ReviewTurn(
            pair=BlindPair(item=item, prompt=row.prompt, left=left, right=right), done=len(done), total=total
        )

    def vote(self, reviewer: str, secret: str, item: int, choice: str) -> None:
        """It replaces the reviewer's earlier vote on that item."""
        row = self._row(item)
        is_tie = choice == "tie" or row.answer == row.baseline  # otherwise the sides' lot would decide
        outcome = 0.5 if is_tie else float((choice == "left") == self._is_model_left(reviewer, secret, item))
        outcomes = {"outcome": outcome, "judges_outcome": None if row.score is None else _as_outcome(row.score)}
        with self.store.write() as session:
            ledger.get_job(session, self.job.id, lock=True)
            session.merge(VoteRow(job_id=self.job.id, reviewer=reviewer, item=item, **outcomes))

    def summary(self) -> Review:
        votes, result = self._votes(), self.job.result or {}
        judged = [(vote, vote.judges_outcome) for vote in votes if vote.judges_outcome is not None]
        agreeing = [(vote, float(vote.outcome == judges)) for vote, judges in judged]
        counts = Counter(vote.outcome for vote in votes)
        return Review(
            model=result["model"]["name"],
            baseline=result["baseline"]["name"],
            wins=counts[1],
            ties=counts[0.5],
            losses=counts[0],
            reviewers=len({vote.reviewer for vote in votes}),
            win_rate=_share([(vote, vote.outcome) for vote in votes]),
            judges_win_rate=fmean(judges for _, judges in judged) if judged else None,
            agreement=_share(agreeing),
            agreement_without_ties=_share(
                [each for each in agreeing if 0.5 not in (each[0].outcome, each[0].judges_outcome)]
            ),
        )

    def export(self, idempotency_key: str | None) -> DatasetRow:
        """A pair for each prompt on which the votes favour one answer."""
        outcomes = defaultdict(list)
        for vote in self._votes():
            outcomes[vote.item].append(vote.outcome)
        decided = {item: outcome for item, own in outcomes.items() if (outcome := _as_outcome(fmean(own))) != 0.5}
        if not decided:
            raise ConflictError("No prompt has votes that favour one answer yet.")
        with tempfile.TemporaryDirectory() as folder, Path(folder, "pairs").open("w+b") as pairs:
            verdicts = self.store.objects.download(self.job.artifacts["verdicts"], Path(folder, "verdicts"))
            with verdicts.open("rb") as lines:
                pairs.writelines(_as_pair(line, decided[item]) for item, line in enumerate(lines) if item in decided)
            return add_upload(self.store, f"Votes on {self.job.id}", pairs, Reading(), idempotency_key)

    @property
    def _line_starts(self) -> list[int]:
        return _line_starts(self.store.objects, self.job.artifacts["verdicts"])

    def _row(self, item: int) -> JudgedAnswer:
        if item >= len(starts := self._line_starts) - 1:
            raise NotFoundError(f"The review has only {len(starts) - 1} items.")
        chunks = self.store.objects.stream(self.job.artifacts["verdicts"], range(*starts[item : item + 2]))
        return JudgedAnswer.model_validate_json(b"".join(chunks))

    def _votes(self) -> Sequence[VoteRow]:
        with self.store.read() as session:
            return session.scalars(select(VoteRow).filter_by(job_id=self.job.id)).all()

    def _lots(self, reviewer: str, secret: str, *more: int) -> np.random.Generator:
        digest = hmac.digest(secret.encode(), json.dumps(["review", self.job.id, reviewer, *more]).encode(), "sha256")
        return np.random.default_rng(list(digest))

    def _is_model_left(self, reviewer: str, secret: str, item: int) -> bool:
        return bool(self._lots(reviewer, secret, item).integers(2))


@lru_cache(_FILES_INDEXED)
def _line_starts(objects: Objects, key: str) -> list[int]:
    """And the file's end. A job's objects never change."""
    starts, offset = [0], 0
    for chunk in objects.stream(key):
        starts += [offset + match.end() for match in re.finditer(b"\n", chunk)]
        offset += len(chunk)
    return starts


def _as_pair(line: bytes, outcome: float) -> bytes:
    row = JudgedAnswer.model_validate_json(line)
    chosen, rejected = ([said("assistant", text)] for text in _in_order(row, model_first=bool(outcome)))
    return json.dumps({"prompt": row.prompt, "chosen": chosen, "rejected": rejected}).encode() + b"\n"


def _in_order(row: JudgedAnswer, *, model_first: bool) -> list[str]:
    return [row.answer, row.baseline or ""][:: 1 if model_first else -1]


def _as_outcome(score: float) -> float:
    return 0.5 if score == 0.5 else float(score > 0.5)


def _share(values: list[tuple[VoteRow, float]]) -> Share | None:
    """Several votes on one prompt are not independent."""
    if not values:
        return None
    rate, prompts = fmean(value for _, value in values), len({vote.item for vote, _ in values})
    return Share(rate=rate, interval=list(wilson_interval(rate, prompts)), count=len(values))
