"""Pairs a second and peak memory of d2po and of TRL's DPOTrainer, alternating in one run. See docs/performance.md."""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from arithmetic import product_rate
from workloads import MAX_LENGTH, MODEL, SHAPES, run_side, write_pairs

from d2po_core.engine.ranks import local_device
from d2po_core.models.loading import load_encoder, resolve_precision
from d2po_core.models.sources import ModelFinder, ModelSource

OBJECTIVES = {"d2po": {"name": "d2po", "gamma": 0.98}, "dpo": {"name": "dpo"}}
TRL_SETTINGS: dict[str, dict[str, Any]] = {
    "batch-1": {},
    "batch-1-precomputed": {"precompute_ref_log_probs": True},
    "batch-1-compiled": {"torch_compile": True},
    "batch-2": {"per_device_train_batch_size": 2},
    "batch-4": {"per_device_train_batch_size": 4},
    "batch-8": {"per_device_train_batch_size": 8},
    "batch-1-recomputed": {"gradient_checkpointing": True},
    "defaults": {"per_device_train_batch_size": 8, "gradient_checkpointing": True},
}
_SUMMARISED = ("pairs_per_second", "peak_bytes", "update_rate")


def find_model(name: str) -> ModelSource:
    return ModelFinder([Path("/")], lambda _: None, lambda _, version: version, Path).find(name)


def common_settings(source: ModelSource, pairs: Path, batch_size: int, *, lora: bool) -> dict[str, Any]:
    return {
        "model": str(source.folder),
        "records": str(pairs),
        "batch_size": batch_size,
        "max_length": MAX_LENGTH,
        "precision": resolve_precision("auto", local_device()),
        "lora": lora,
    }


def compare(common: dict[str, Any], objectives: list[str], settings: list[str], rounds: int) -> dict[str, Any]:
    """Medians of each contender, and d2po's against TRL's fastest setting."""
    contenders = {f"trl {name}": {"side": "trl", "setting": TRL_SETTINGS[name]} for name in settings}
    contenders |= {name: {"side": "d2po", "objective": OBJECTIVES[name]} for name in objectives}
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            figures = run_side(common | contender)
            print(name, json.dumps(figures), flush=True)
            runs[name] += [] if "error" in figures else [figures]
    medians = {
        name: {key: median(run[key] for run in done) for key in _SUMMARISED if key in done[0]}
        for name, done in runs.items()
        if done
    }
    rivals = [name for name in medians if name.startswith("trl")]
    best = max(rivals, key=lambda name: medians[name]["pairs_per_second"], default=None)
    machine_rate = product_rate(common["precision"])
    print(f"Matrix products reach {machine_rate / 1e9:.0f} GFLOP/s here.")
    for name, figures in medians.items():
        if "update_rate" in figures:
            figures["share_of_product_rate"] = figures["update_rate"] / machine_rate
        if best:
            figures["speed_ratio"] = figures["pairs_per_second"] / medians[best]["pairs_per_second"]
            figures["memory_ratio"] = figures["peak_bytes"] / medians[best]["peak_bytes"]
        print(f"{name:26}", "  ".join(f"{key} {value:.4g}" for key, value in figures.items()), flush=True)
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a preference file in any layout that d2po reads")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--shape", choices=SHAPES, default="natural")
    parser.add_argument("--pairs", type=int, default=16)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--lora", action="store_true")
    parser.add_argument("--objectives", nargs="+", choices=OBJECTIVES, default=list(OBJECTIVES))
    parser.add_argument("--trl", nargs="+", choices=TRL_SETTINGS, default=["batch-1"], help="the fastest one counts")
    options = parser.parse_args()

    source = find_model(options.model)
    with tempfile.TemporaryDirectory() as folder:
        pairs = write_pairs(options.data, options.shape, options.pairs, load_encoder(source), Path(folder, "pairs"))
        common = common_settings(source, pairs, options.batch_size, lora=options.lora)
        compare(common, options.objectives, options.trl, options.rounds)


if __name__ == "__main__":
    main()
