"""Injects a long, seeded series of faults into a deployment while jobs train: `python -m benchmarks.faults KIND`.

It needs root, to mount the disk that it fills.
"""

import argparse
import json
import random
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from tests.support import servers
from tests.support.faults import fault_names, ordeal
from tests.support.tiny import make_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("deployment", choices=["embedded", "production"])
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    draw, started = random.Random(options.seed), time.monotonic()
    names = draw.choices(fault_names(options.deployment), k=options.faults)
    storage = servers.seaweedfs() if options.deployment == "production" else nullcontext()
    with tempfile.TemporaryDirectory() as folder, storage as s3:
        model = make_model(Path(folder, "tiny")).folder
        with ordeal(options.deployment, Path(folder), model, s3, options.seed) as trial:
            for number, name in enumerate(names, start=1):
                print(f"{time.monotonic() - started:5.0f} s: fault {number}, {name}", flush=True)
                trial.inject(name, mid_training=draw.random() < 0.6)
            report = trial.verify()
    print(json.dumps(report | {"faults": Counter(names), "seconds": round(time.monotonic() - started)}))


if __name__ == "__main__":
    main()
