"""What the API answers for a preview and for an analysis."""

from typing import Any, Literal

from pydantic import Field

from d2po_store.views.base import View
from d2po_store.views.datasets import RowCount
from d2po_store.views.jobs import Status


class RowCounts(View):
    skipped: dict[str, RowCount]
    altered: dict[str, RowCount]


class LengthBias(View):
    chosen_longer_share: float = Field(description="Equal lengths count as half.")
    mean_chosen_tokens: float
    mean_rejected_tokens: float


class LeakedPrompts(RowCount):
    of: int = Field(description="The validation dataset's distinct prompts.")


class DataReport(RowCounts):
    training_pairs: int
    held_out_pairs: int
    validation_dataset: RowCounts | None = None
    length_bias: LengthBias | None = Field(description="Null for unpaired data.")
    faint_share: float = Field(description="Of pairs left with under 1% of their weight where the responses differ.")
    endings_missed_share: float = Field(description="Of pairs in which the decay ends before a response does.")
    leaked_prompts: LeakedPrompts | None = Field(description="Null without a validation dataset.")


class TokenCounts(View):
    training: int
    reference: int = Field(description="With an empty cache.")
    spared: int = Field(description="Left out of training, where no weight remains.")


class Memory(View):
    """Estimates for each device."""

    device: Literal["cpu", "cuda"]
    devices: int
    weights_bytes: int = Field(description="With gradients and optimiser state.")
    usual_bytes: int = Field(description="At full speed.")
    least_bytes: int = Field(description="One pair at a time, with recomputed activations.")


class Notice(View):
    code: str
    message: str


class Token(View):
    id: int
    text: str


class WeightedToken(Token):
    weight: float
    computed: bool


class SampleResponse(View):
    rank: int = Field(description="0 is chosen.")
    tokens: list[WeightedToken]


class Sample(View):
    line: int
    prompt: list[Token]
    responses: list[SampleResponse]


class Preview(View):
    id: str
    resolved_spec: dict[str, Any]
    rows: int
    rows_examined: int = Field(description="Counts in `data` are of these. Steps and tokens are scaled to all rows.")
    data: DataReport
    steps: int
    tokens: TokenCounts
    memory: Memory
    warnings: list[Notice]
    samples: list[Sample]


class PendingPreview(View):
    id: str
    status: Status
    waiting_for: str | None


class ByPosition(View):
    """Each list has one item for each position of a response, from its first token."""

    responses: list[int] = Field(description="How many reach it.")
    kl: list[float] = Field(description="KL(model ‖ reference) over the whole vocabulary, in nats.")
    probability: list[float] = Field(description="The model's, of the response's own token.")
    reference_probability: list[float]


class MarginHistogram(View):
    """Of log p(rejected) − log p(chosen) under the reference."""

    mean: float
    deviation: float
    edges: list[float]
    counts: list[int]


class GapBin(View):
    """A gap is the chosen response's tokens minus the rejected one's."""

    pairs: int
    gap_from: int
    gap_to: int
    mean_gap: float
    dpo_loss: float
    d2po_loss: float


class Analysis(View):
    pairs: int
    data: RowCounts
    by_position: ByPosition
    reference_margin: MarginHistogram
    loss_by_length_gap: list[GapBin]
