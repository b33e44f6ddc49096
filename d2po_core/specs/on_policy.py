"""A job that makes on-policy data."""

from typing import Literal

from pydantic import Field

from d2po_core.specs.base import MAX_COUNT, DatasetName, ModelName, Spec
from d2po_core.specs.evaluation import Judging, Rubric
from d2po_core.specs.model_job import MODEL_NAMES, AnsweringPrecision, OneDeviceJob


class GenerateSpec(Judging, OneDeviceJob):
    """Samples answers and scores them. The result is a dataset with the job's own id."""

    kind: Literal["generate"]
    model: ModelName = Field(description=MODEL_NAMES)
    dataset: DatasetName = Field(description="Whose distinct prompts to answer.")
    samples: int = Field(5, ge=2, le=64, description="Answers a prompt.")
    temperature: float = Field(0.8, gt=0, le=2, description="Of the sampling.")
    max_prompts: int | None = Field(None, ge=1, le=MAX_COUNT, description="More prompts than this are sampled evenly.")
    rubric: Rubric = None
    precision: AnsweringPrecision = "auto"

    def budgeted_parts(self) -> dict[str, Spec]:
        return {"": self}
