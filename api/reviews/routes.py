"""Blind review of an evaluation, as in the D2PO paper's human evaluation."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query

from api.parameters import CallerParameter, IdempotencyKey, StoreParameter
from api.reviews.service import BlindReview
from d2po_core.specs.base import ShortText
from d2po_store import datasets
from d2po_store.views.datasets import Dataset
from d2po_store.views.reviews import Review, ReviewTurn, Vote

router = APIRouter(prefix="/jobs/{job_id}/review", tags=["reviews"])


def _review(job_id: str, store: StoreParameter) -> BlindReview:
    return BlindReview.of(store, job_id)


async def _reviewer(
    caller: CallerParameter,
    reviewer: Annotated[ShortText, Query(description="Tells apart people who share a key.")] = "",
) -> str:
    return f"{caller.key_id}/{reviewer}"


ReviewParameter = Annotated[BlindReview, Depends(_review)]
Reviewer = Annotated[str, Depends(_reviewer)]


@router.get("")
def summarise_review(review: ReviewParameter) -> Review:
    return review.summary()


@router.get("/next")
def next_pair(review: ReviewParameter, reviewer: Reviewer, caller: CallerParameter) -> ReviewTurn:
    return review.next_turn(reviewer, caller.secret)


@router.put("/votes/{item}")
def cast_vote(
    item: Annotated[int, Path(ge=0)], vote: Vote, review: ReviewParameter, reviewer: Reviewer, caller: CallerParameter
) -> ReviewTurn:
    """It replaces the reviewer's earlier vote on that item. The answer is the next pair."""
    review.vote(reviewer, caller.secret, item, vote.choice)
    return review.next_turn(reviewer, caller.secret)


@router.post("/dataset", status_code=201)
def export_votes(review: ReviewParameter, idempotency_key: IdempotencyKey = None) -> Dataset:
    """A preference dataset, with a pair for each prompt on which the votes favour one answer."""
    return datasets.describe(review.export(idempotency_key))
