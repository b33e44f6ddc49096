"""A whole job, from POST to succeeded, against a whole TRL script that loads, trains and saves.

With --sweep, a sweep over four values of γ against four such scripts.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from sides import LEARNING_RATE, as_trl_rows
from versus_trl import TRL_SETTINGS, common_settings, find_model
from workloads import MAX_LENGTH, MODEL, SHAPES, run_side, write_pairs

from d2po import Client
from d2po.credentials import new_key
from d2po.services.embedded import embedded_service
from d2po_core.models.loading import load_encoder

GAMMAS = [0.95, 0.97, 0.98, 0.99]


def time_job(model: str, pairs: Path, batch_size: int, precision: str, sweep: bool) -> float:
    """On a new service, so that its reference cache is empty."""
    upload = pairs.with_suffix(".json")
    upload.write_text(json.dumps(as_trl_rows(pairs)))
    training = {
        "batch_size": batch_size,
        "learning_rate": LEARNING_RATE,
        "max_length": MAX_LENGTH,
        "precision": precision,
        "validation_fraction": 0,
    }
    key = new_key()
    with embedded_service(pairs.with_name("service"), 0, key) as url, Client(url, key) as client:
        started = time.perf_counter()
        dataset = client.upload(upload, wait=False)
        spec = {"model": model, "dataset": dataset.id, "training": training}
        job = client.wait(
            client.submit(spec | {"kind": "sweep", "grid": {"objective.gamma": GAMMAS}} if sweep else spec).id
        )
        seconds = time.perf_counter() - started
        for part in [*client.jobs(parent=job.id, kind="prepare"), *client.jobs(parent=job.id), job]:
            assert part.status == "succeeded", part.error
            updates = sum(step.seconds for step in client.metrics(part.id))
            took = (part.finished_at - part.started_at).total_seconds()
            print(f"  {part.kind}: {took:.1f} s, of which updates {updates:.1f}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--shape", choices=SHAPES, default="natural")
    parser.add_argument("--pairs", type=int, default=64)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--trl", choices=TRL_SETTINGS, default="batch-1")
    parser.add_argument("--sweep", action="store_true")
    options = parser.parse_args()

    source = find_model(options.model)
    with tempfile.TemporaryDirectory() as folder:
        pairs = write_pairs(options.data, options.shape, options.pairs, load_encoder(source), Path(folder, "pairs"))
        common = common_settings(source, pairs, options.batch_size, lora=False)
        ours = time_job(options.model, pairs, options.batch_size, common["precision"], options.sweep)
        print(f"d2po {ours:.1f} s", flush=True)
        theirs = 0.0
        for _ in range(len(GAMMAS) if options.sweep else 1):
            started = time.perf_counter()
            figures = run_side(common | {"side": "trl", "setting": TRL_SETTINGS[options.trl]})
            theirs += (seconds := time.perf_counter() - started)
            assert "error" not in figures, figures
            print(f"TRL {seconds:.1f} s, of which training {figures['seconds']:.1f} s", flush=True)
    print(f"ratio {theirs / ours:.2f}")


if __name__ == "__main__":
    main()
