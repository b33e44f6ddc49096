import json
import math
from pathlib import Path

import pytest

from d2po_core.models.sources import ModelFinder
from tests.support.deployments import Deployment
from tests.support.tiny import EXAMPLE_DATA


@pytest.mark.real_model
def test_one_submission_generates_sweeps_four_runs_and_ranks_them_on_a_real_model_offline(tmp_path, hub):
    for name in ("HuggingFaceTB/SmolLM2-135M-Instruct", "cross-encoder/ms-marco-MiniLM-L6-v2"):
        ModelFinder([], lambda _: None, lambda _, version: version, None).find(name)
    offline = {"HF_HUB_OFFLINE": "1", "HF_ENDPOINT": hub.url, "OMP_NUM_THREADS": "1"}  # that hub has no models
    with Deployment(tmp_path, offline, embedded=True) as service:
        example = Path(__file__).parents[2] / "examples" / "small-pipeline.yaml"
        run = service.command(
            "submit", example, "--dataset", service.client.upload(EXAMPLE_DATA).id, "--watch", "--json"
        )
        assert run.returncode == 0, run.stdout
        sample, sweep = (json.loads(line) for line in run.stdout.splitlines())
        runs = list(service.client.jobs(parent=sweep["id"], kind="train"))
        assert [next(service.client.metrics(each.id)).loss for each in runs] == pytest.approx(
            [math.log(2)] * 4, abs=0.01
        )
    assert (sample["result"]["answers"], sample["result"]["rows"] + sample["result"]["tied_prompts"]) == (60, 12)
    assert {(each.result["tokens_reused"], each.result["reference_pairs_computed"]) for each in runs} == {(True, 0)}
    tournament = sweep["result"]["tournament"]
    assert sorted(tournament["ranking"]) == sorted(f"job:{each.id}" for each in runs)
    assert (tournament["stopped_by"], sweep["result"]["winner"]) == ("prompts", None)
