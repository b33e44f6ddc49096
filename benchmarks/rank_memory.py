"""The most memory that each rank holds while it loads, shards and exports a 1B model. On the CPU.

GLOO_SOCKET_IFNAME=lo torchrun --master-addr 127.0.0.1 --nproc-per-node 4 benchmarks/rank_memory.py
"""

import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
import torch

from d2po_core.engine.ranks import Ranks
from d2po_core.engine.scorer import Scorer
from d2po_core.engine.sharding import shard
from d2po_core.models.export import export_weights
from d2po_core.models.loading import load_model
from d2po_core.models.sources import ModelSource

_WRITE_MODEL = "import sys, pathlib, gpu; gpu.write_model('1b', pathlib.Path(sys.argv[1]))"


def own_bytes() -> int:
    """Pages mapped from files are left out: the system drops them when it needs the room."""
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def main() -> None:
    ranks = Ranks.join()
    folder = Path(ranks.from_first(tempfile.mkdtemp))
    command = [sys.executable, "-c", _WRITE_MODEL, str(folder / "start")]
    ranks.from_first(lambda: subprocess.run(command, cwd=Path(__file__).parent, check=True).returncode)
    samples = [own_bytes()]

    def watch() -> None:
        while True:
            samples.append(own_bytes())
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    scorer = Scorer(load_model(ModelSource("1b", folder / "start", "1b"), None), "blocks", ranks.device)
    shard(scorer, ranks, torch.bfloat16, offload=False)
    loaded = len(samples)
    export_weights(scorer.model, folder / "exported", torch.float32, write=ranks.is_first)
    peaks = ranks.gather([(max(part) - samples[0]) / 1e9 for part in (samples[:loaded], samples[loaded:])])
    if ranks.is_first:
        shutil.rmtree(folder)
        print(f"A whole fp32 copy is {4 * scorer.model.num_parameters() / 1e9:.2f} GB.")
        for rank, (loading, exporting) in enumerate(peaks):
            print(f"rank {rank}: {loading:.2f} GB on loading, {exporting:.2f} GB on export")


if __name__ == "__main__":
    main()
