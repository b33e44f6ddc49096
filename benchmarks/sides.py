"""One timed training run, of d2po or of TRL, in a process of its own. Prints one line of JSON."""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from d2po_core.data.records import read_records

LEARNING_RATE = 5e-7
LORA_RANK = 16


def as_trl_rows(records: Path) -> list[dict[str, Any]]:
    return [
        {"prompt": record.prompt, "chosen": record.responses[:1], "rejected": record.responses[1:]}
        for record in read_records(records)
    ]


def run_d2po(run: dict[str, Any], scratch: Path) -> dict[str, Any]:
    from arithmetic import update_operations

    from d2po_core.engine.ranks import Ranks
    from d2po_core.host import LocalHost
    from d2po_core.models.sources import ModelSource
    from d2po_core.specs import TrainSpec
    from d2po_core.training.inputs import Inputs
    from d2po_core.training.run import train

    class TimingHost(LocalHost):
        """Times from the start of the reference pass, whose cache is empty, to the end of the last update."""

        started = ended = 0.0

        def progress(self, phase: str, done: int = 0, total: int = 0) -> None:
            if phase == "reference" and not self.started:
                self.started = time.perf_counter()
            if phase == "training":
                self.ended = time.perf_counter()

    training = {
        "batch_size": run["batch_size"],
        "learning_rate": LEARNING_RATE,
        "max_length": run["max_length"],
        "precision": run["precision"],
        "validation_fraction": 0,
        "lora": {"rank": LORA_RANK} if run["lora"] else None,
    }
    spec = TrainSpec.model_validate({"model": "m", "dataset": "d", "objective": run["objective"], "training": training})
    host = TimingHost(scratch, scratch / "checkpoints")
    inputs = Inputs(ModelSource("m", Path(run["model"]), "benchmark"), Path(run["records"]))
    trained = train(spec, inputs, host, Ranks.join())
    result = trained.result
    operations = update_operations(inputs.model, trained.data, result["plan"]["token_budget"], lora=run["lora"])
    assert result["reference_pairs_computed"] == result["data"]["training_pairs"]
    return {
        "seconds": host.ended - host.started,
        "pairs": result["data"]["training_pairs"],
        "first_loss": host.steps[1]["loss"],
        "update_rate": operations / sum(step["seconds"] for step in host.steps.values()),
        "plan": result["plan"],
    }


def run_trl(run: dict[str, Any], scratch: Path) -> dict[str, Any]:
    from datasets import Dataset
    from peft import LoraConfig
    from trl import DPOConfig, DPOTrainer

    class TimingTrainer(DPOTrainer):
        reference_seconds = 0.0

        def _precompute_ref_logps(self, *args: Any, **kwargs: Any) -> Any:
            started = time.perf_counter()
            dataset = super()._precompute_ref_logps(*args, **kwargs)
            self.reference_seconds += time.perf_counter() - started
            return dataset

    rows = as_trl_rows(Path(run["records"]))
    setting = {"per_device_train_batch_size": 1, "gradient_checkpointing": False} | run["setting"]
    config = DPOConfig(
        output_dir=str(scratch),
        gradient_accumulation_steps=run["batch_size"] // setting["per_device_train_batch_size"],
        num_train_epochs=1,
        learning_rate=LEARNING_RATE,
        lr_scheduler_type="cosine",
        optim="adamw_torch_fused",
        max_length=run["max_length"],
        bf16=run["precision"] == "bf16",
        use_cpu=not torch.cuda.is_available(),
        # fp32 weights under autocast are TRL's way to the master weights that d2po keeps.
        model_init_kwargs={"dtype": torch.bfloat16 if run["lora"] and run["precision"] == "bf16" else torch.float32},
        save_strategy="no",
        logging_steps=1,
        report_to="none",
        disable_tqdm=True,
        **setting,
    )
    lora = LoraConfig(r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules="all-linear", task_type="CAUSAL_LM")
    trainer = TimingTrainer(
        run["model"], args=config, train_dataset=Dataset.from_list(rows), peft_config=lora if run["lora"] else None
    )
    started = time.perf_counter()
    trainer.train()
    seconds = time.perf_counter() - started + trainer.reference_seconds
    trainer.save_model(str(scratch / "model"))
    return {"seconds": seconds, "pairs": len(trainer.train_dataset), "first_loss": trainer.state.log_history[0]["loss"]}


def peak_bytes() -> int:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


if __name__ == "__main__":
    request = json.loads(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        figures = (run_trl if request["side"] == "trl" else run_d2po)(request, Path(folder))
    print(json.dumps(figures | {"peak_bytes": peak_bytes()}))
