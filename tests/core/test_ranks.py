"""FSDP2 over gloo: two ranks give what one gives."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from d2po_core.errors import Interrupted
from tests.support.runs import Lab, weights
from tests.support.tiny import example_rows, make_model

# Sixteen pairs in fives: uneven between the ranks, and a last batch that leaves one of them without work.
UNEVEN = {"batch_size": 5, "epochs": 2, "adam_epsilon": 1e-4}
SETTINGS = {
    "fp32": UNEVEN,
    "bf16": UNEVEN | {"precision": "bf16"},
    "lora": UNEVEN | {"lora": {}},
    "merged": UNEVEN | {"lora": {"merge": True}},
    "offloaded": UNEVEN | {"offload_optimizer": True},
    "gemma2": UNEVEN,
    "qwen3_moe": UNEVEN,
    "lfm2": UNEVEN,
    "reference": UNEVEN,
    **{name: UNEVEN | {"objective": {"name": name}} for name in ("kto", "sampo", "sft")},
}


@pytest.fixture(scope="module")
def two(tmp_path_factory, tiny):
    """Runs everything in one pair of processes, since starting them takes longer than the training."""
    folder = tmp_path_factory.mktemp("ranks")
    lab = Lab(folder, tiny)
    lab.sources = {
        name: {"model": make_model(folder / f"model-{name}", name)} for name in ("gemma2", "qwen3_moe", "lfm2")
    }
    lab.sources["reference"] = {"reference": replace(lab.sources["gemma2"]["model"], field="reference_model")}
    with pytest.raises(Interrupted):
        lab.train(host={"checkpoints": folder / "from-one", "stop_after": 3}, **UNEVEN)
    common = {"model": tiny.name, "records": str(lab.records(example_rows(20))), "training": UNEVEN}
    runs = {name: common | {"training": training} for name, training in SETTINGS.items()}
    for name, sources in lab.sources.items():
        runs[name] |= {source.field: source.name for source in sources.values()}
    runs["stopped"] = common | {"checkpoints": "from-two", "stop_after": 3}
    runs["resumed"] = common | {"checkpoints": "from-two"}
    runs["grown"] = common | {"checkpoints": "from-one"}
    (folder / "runs.json").write_text(json.dumps(runs))
    group = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.support.two_ranks", folder],
            env=os.environ | group | {"RANK": rank, "LOCAL_RANK": rank, "CUDA_VISIBLE_DEVICES": ""},
            cwd=Path(__file__).parents[2],
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return lab


def steps_of(lab, name):
    return json.loads((lab.folder / name / "steps.json").read_text())


def figures(steps):
    return [step[name] for step in steps for name in ("loss", "grad_norm")] + [steps[-1]["validation"]["loss"]]


@pytest.mark.parametrize("name", SETTINGS)
def test_two_ranks_give_the_losses_and_weights_of_one(two, name):
    alone = two.train(**two.sources.get(name, {}), **SETTINGS[name])
    tolerance = 0.03 if name == "bf16" else 1e-4
    assert figures(steps_of(two, name)) == pytest.approx(figures(list(two.host.steps.values())), rel=tolerance)
    torch.testing.assert_close(
        weights(two.folder / name / "model"), weights(alone.folder), rtol=tolerance / 3, atol=tolerance / 5
    )


def test_a_resume_on_the_same_ranks_is_identical(two):
    assert figures(steps_of(two, "resumed")) == figures(steps_of(two, "fp32")[3:])
    torch.testing.assert_close(*(weights(two.folder / name / "model") for name in ("resumed", "fp32")), rtol=0, atol=0)


def test_a_checkpoint_is_sharded_and_resumes_on_another_number_of_ranks(two):
    expected = pytest.approx(figures(steps_of(two, "fp32")[3:]), rel=1e-4)
    assert len(list((two.folder / "from-two" / "3").glob("*.distcp"))) == 2
    assert figures(steps_of(two, "grown")) == expected
    two.train(host={"checkpoints": two.folder / "from-two"}, **UNEVEN)
    assert figures(list(two.host.steps.values())) == expected
