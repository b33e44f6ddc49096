"""Verdicts, reviews, leaderboards, uploaded answers and the benchmarks' files."""

from collections.abc import Iterator
from pathlib import Path

from d2po.client.connection import Connection, once, route
from d2po_store.views.datasets import Dataset
from d2po_store.views.evaluations import AnswerSet, BenchmarkFile, JudgedAnswer
from d2po_store.views.leaderboards import Leaderboard, LeaderboardSummary
from d2po_store.views.reviews import Review, ReviewTurn


class Evaluations(Connection):
    def verdicts(self, evaluation_id: str) -> Iterator[JudgedAnswer]:
        return self._all(JudgedAnswer, route("jobs", evaluation_id, "verdicts"))

    def review(self, evaluation_id: str) -> Review:
        return self._one(Review, "GET", route("jobs", evaluation_id, "review"))

    def next_to_review(self, evaluation_id: str, *, reviewer: str = "") -> ReviewTurn:
        return self._one(
            ReviewTurn, "GET", route("jobs", evaluation_id, "review", "next"), params={"reviewer": reviewer}
        )

    def vote(self, evaluation_id: str, item: int, choice: str, *, reviewer: str = "") -> ReviewTurn:
        """`choice` is `left`, `right` or `tie`. Returns the next pair."""
        address = route("jobs", evaluation_id, "review", "votes", str(item))
        return self._one(ReviewTurn, "PUT", address, json={"choice": choice}, params={"reviewer": reviewer})

    def export_votes(self, evaluation_id: str) -> Dataset:
        return self._one(Dataset, "POST", route("jobs", evaluation_id, "review", "dataset"), headers=once(None))

    def leaderboards(self) -> Iterator[LeaderboardSummary]:
        return self._all(LeaderboardSummary, "/leaderboards")

    def leaderboard(self, board: str) -> Leaderboard:
        """`board` is its id, as in an evaluation's or a tournament's `result["leaderboard"]`."""
        return self._one(Leaderboard, "GET", route("leaderboards", board))

    def upload_answers(self, path: str | Path) -> AnswerSet:
        files = {"file": (Path(path).name, Path(path).read_bytes())}
        return self._one(AnswerSet, "POST", "/answers", files=files, repeatable=False)

    def delete_answers(self, answers_id: str) -> None:
        self._delete("answers", answers_id)

    def answers(self) -> Iterator[AnswerSet]:
        return self._all(AnswerSet, "/answers")

    def assets(self) -> Iterator[BenchmarkFile]:
        return self._all(BenchmarkFile, "/assets")

    def put_asset(self, benchmark: str, path: str | Path) -> BenchmarkFile:
        """The file must have its publisher's name."""
        address = route("assets", benchmark, Path(path).name)
        return self._one(BenchmarkFile, "PUT", address, files={"file": Path(path).read_bytes()})
