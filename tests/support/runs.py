"""Runs training in the test's own process."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from safetensors.torch import load_file

from d2po_core.data.check import check_dataset
from d2po_core.engine.ranks import Ranks
from d2po_core.host import LocalHost, MemoryCache
from d2po_core.specs import TrainSpec
from d2po_core.training.inputs import Inputs
from d2po_core.training.run import train
from tests.support.tiny import example_rows, write_rows

QUICK = {"batch_size": 4, "learning_rate": 1e-3, "precision": "fp32", "validation_fraction": 0.2}


@dataclass
class StoppingHost(LocalHost):
    stop_after: int | None = None

    def stop_requested(self):
        return self.stop_after in self.steps


@dataclass
class Lab:
    folder: Path
    model: object
    cache: MemoryCache = field(default_factory=MemoryCache)
    host: StoppingHost | None = None

    def records(self, rows):
        path = Path(tempfile.mkdtemp(dir=self.folder))
        check_dataset([write_rows(path / "upload", rows)], path / "records")
        return path / "records"

    def train(
        self,
        rows=None,
        *,
        model=None,
        reference=None,
        validation=None,
        objective=None,
        host=None,
        spec=None,
        chat_template=None,
        **training,
    ):
        scratch = Path(tempfile.mkdtemp(dir=self.folder))
        self.host = StoppingHost(scratch, **{"checkpoints": scratch / "kept", "cache": self.cache} | (host or {}))
        spec = TrainSpec(model="m", dataset="d", objective=objective or {}, training=QUICK | training, **spec or {})
        inputs = Inputs(
            model or self.model,
            self.records(rows or example_rows(20)),
            validation and self.records(validation),
            reference,
            chat_template,
        )
        return train(spec, inputs, self.host, Ranks.join())

    @property
    def losses(self):
        return [step["loss"] for step in self.host.steps.values()]

    @property
    def warnings(self):
        return {event.get("code"): event["message"] for event in self.host.events if event["kind"] == "warning"}

    def events(self, kind):
        return [event["message"] for event in self.host.events if event["kind"] == kind]


def weights(folder):
    return {name: value for path in folder.glob("*.safetensors") for name, value in load_file(path).items()}
