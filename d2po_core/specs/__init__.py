"""What a user can ask for. One declaration serves the API, the runner, the client and the docs."""

from d2po_core.specs.base import Identifier
from d2po_core.specs.datasets import DatasetSource, Reading
from d2po_core.specs.evaluation import Evaluation
from d2po_core.specs.jobs import AnalyzeSpec, EvaluateSpec, TrainSpec
from d2po_core.specs.kinds import JobSpec
from d2po_core.specs.model_job import ModelJob
from d2po_core.specs.objectives import D2PO, DPO, Objective
from d2po_core.specs.training import Lora, Resources, Training

__all__ = [
    "D2PO",
    "DPO",
    "AnalyzeSpec",
    "DatasetSource",
    "EvaluateSpec",
    "Evaluation",
    "Identifier",
    "JobSpec",
    "Lora",
    "ModelJob",
    "Objective",
    "Reading",
    "Resources",
    "TrainSpec",
    "Training",
]
