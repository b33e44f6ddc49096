"""Leaderboards: one for each judge and set of prompts, from every evaluation and tournament that had both."""

from functools import lru_cache
from typing import Any

from fastapi import APIRouter
from sqlalchemy import func, select

from api.paging import PagingParameter
from api.parameters import StoreParameter, WholeStore
from d2po_core.errors import NotFoundError
from d2po_core.ranking.ballots import merge_boxes
from d2po_core.ranking.ratings import rate
from d2po_store.database import storable
from d2po_store.store import Store
from d2po_store.tables import BallotBoxRow
from d2po_store.views.base import Page
from d2po_store.views.leaderboards import Leaderboard, LeaderboardSummary

router = APIRouter(prefix="/leaderboards", tags=["leaderboards"])
_BOARDS_REMEMBERED = 64


@router.get("")
def list_leaderboards(store: StoreParameter, paging: PagingParameter) -> Page[LeaderboardSummary]:
    """The most recently changed first."""

    def summarise(latest: BallotBoxRow) -> LeaderboardSummary:
        jobs = session.scalar(select(func.count(BallotBoxRow.job_id)).filter_by(board=latest.board))
        return LeaderboardSummary(**_about(latest), jobs=jobs or 0)

    with store.read() as session:
        latest = select(func.max(BallotBoxRow.job_id)).group_by(BallotBoxRow.board)
        query = select(BallotBoxRow).where(BallotBoxRow.job_id.in_(latest))
        return paging.rows(session, query, BallotBoxRow.job_id, summarise, newest_first=True)


@router.get("/{board}")
def get_leaderboard(board: str, store: StoreParameter, whole: WholeStore) -> Leaderboard:
    """A job's `result.leaderboard` has its id."""
    with store.read() as session:
        query = select(BallotBoxRow).filter_by(board=storable(board)).order_by(BallotBoxRow.job_id)
        if not (boxes := session.scalars(query).all()):
            raise NotFoundError(f"There is no leaderboard {board!r:.80}.")
    return Leaderboard(**_about(boxes[-1]), jobs=len(boxes), **_ratings(whole, tuple(box.job_id for box in boxes)))


@lru_cache(_BOARDS_REMEMBERED)
def _ratings(store: Store, job_ids: tuple[str, ...]) -> dict[str, Any]:
    """A job's verdicts never change."""
    query = select(BallotBoxRow.entrants, BallotBoxRow.ballots).where(BallotBoxRow.job_id.in_(job_ids))
    with store.read() as session:
        return rate(*merge_boxes(session.execute(query.order_by(BallotBoxRow.job_id))))


def _about(box: BallotBoxRow) -> dict[str, Any]:
    return {"id": box.board, "judge": box.judge, "prompt_set": box.prompt_set, "updated_at": box.created_at}
