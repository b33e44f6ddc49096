"""One of two ranks, which train the runs that a file lists and write down what came of them."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import torch.distributed

from d2po_core.engine.ranks import Ranks
from d2po_core.errors import Interrupted
from d2po_core.models.sources import ModelSource
from d2po_core.specs import TrainSpec
from d2po_core.training.inputs import Inputs
from d2po_core.training.run import train
from tests.support.runs import QUICK, StoppingHost

folder = Path(sys.argv[1])
torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=int(os.environ["RANK"]), world_size=2)
ranks = Ranks.join()
for name, run in json.loads((folder / "runs.json").read_text()).items():
    (folder / name).mkdir(exist_ok=True)
    host = StoppingHost(
        folder / name, folder / run.get("checkpoints", f"{name}-kept"), stop_after=run.get("stop_after")
    )
    model, reference = (
        ModelSource(run[field], Path(run[field]), run[field], field) if field in run else None
        for field in ("model", "reference_model")
    )
    spec = TrainSpec(
        model="m", dataset="d", objective=run["training"].pop("objective", {}), training=QUICK | run["training"]
    )
    with suppress(Interrupted):
        train(spec, Inputs(model, Path(run["records"]), reference=reference), host, ranks)
    if ranks.is_first:
        (folder / name / "steps.json").write_text(json.dumps(list(host.steps.values())))
ranks.gather(None)
torch.distributed.destroy_process_group()
