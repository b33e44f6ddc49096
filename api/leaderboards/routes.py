"""Leaderboards: one for each judge and set of prompts, from every evaluation and tournament that had both."""

from typing import Any

from fastapi import APIRouter
from sqlalchemy import func, select
from sqlalchemy.orm import undefer

from api.paging import PagingParameter
from api.parameters import StoreParameter
from d2po_core.errors import NotFoundError
from d2po_core.ranking.ballots import merge_boxes
from d2po_core.ranking.ratings import rate
from d2po_store.database import storable
from d2po_store.tables import BallotBoxRow
from d2po_store.views.base import Page
from d2po_store.views.leaderboards import Leaderboard, LeaderboardSummary

router = APIRouter(prefix="/leaderboards", tags=["leaderboards"])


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
def get_leaderboard(board: str, store: StoreParameter) -> Leaderboard:
    """A job's `result.leaderboard` has its id."""
    query = select(BallotBoxRow).filter_by(board=storable(board)).options(undefer(BallotBoxRow.ballots))
    with store.read() as session:
        boxes = session.scalars(query.order_by(BallotBoxRow.job_id)).all()
    if not boxes:
        raise NotFoundError(f"There is no leaderboard {board!r:.80}.")
    ratings = rate(*merge_boxes((box.entrants, box.ballots) for box in boxes))
    return Leaderboard(**_about(boxes[-1]), jobs=len(boxes), **ratings)


def _about(box: BallotBoxRow) -> dict[str, Any]:
    return {"id": box.board, "judge": box.judge, "prompt_set": box.prompt_set, "updated_at": box.created_at}
