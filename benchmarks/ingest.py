"""Upload, checking and tokenising at two sizes, and against `datasets` with TRL's preparation on the same file."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path
from types import SimpleNamespace

import psutil
from workloads import MODEL

from d2po import Client
from d2po.credentials import new_key
from d2po.services.embedded import embedded_service
from d2po_core.data.check import check_dataset
from d2po_core.data.records import read_records


def write_file(data: Path, count: int, path: Path) -> Path:
    """The pairs of `data` over and over in UltraFeedback's binarised layout, each with a number in its prompt."""
    check_dataset([data], path)
    records = list(read_records(path))
    with path.open("w", encoding="utf-8") as file:
        for number, record in enumerate(islice(cycle(records), count)):
            *earlier, last = record.prompt
            prompt = [*earlier, last | {"content": f"{number}. {last['content']}"}]
            row = {"chosen": [*prompt, record.responses[0]], "rejected": [*prompt, record.responses[-1]]}
            file.write(json.dumps(row) + "\n")
    return path


@contextmanager
def measured(what: str) -> Iterator[None]:
    """Time, and the most that any one process holds. Mapped files are left out, as the system can drop them."""
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.1):
            for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
                with suppress(psutil.Error):
                    memory = process.memory_info()
                    peak = max(peak, memory.rss - memory.shared)

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    yield
    done.set()
    print(f"  {what}: {time.perf_counter() - started:.1f} s, {peak / 1e6:.0f} MB", flush=True)


def through_the_service(file: Path, model: str) -> None:
    key = new_key()
    with embedded_service(file.with_name("service"), 0, key) as url, Client(url, key) as client:
        with measured("upload"):
            dataset = client.upload(file, wait=False)
        with measured("check"):
            while client.dataset(dataset.id).status == "validating":
                time.sleep(0.1)
        training = {"max_steps": 1, "batch_size": 2, "validation_fraction": 0}
        spec = {"model": model, "dataset": dataset.id, "training": training}
        with measured("preview"):
            client.preview(spec)
        job = client.submit(spec)
        with measured("a job's start and tokenising"):
            next(each for each in client.watch(job.id, every=0.2) if each.resolved_spec or each.status.has_ended)
        with measured("its one update and export"):
            job = client.wait(job.id)
    assert job.status == "succeeded", job.error


def prepare(side: str, file: Path, model: str) -> None:
    """Imports and loading the tokenizer are left out on both sides."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        if side == "d2po":
            from d2po_core.data.chat import ChatEncoder
            from d2po_core.host import Recorder
            from d2po_core.specs import TrainSpec
            from d2po_core.training.data import RecordFile, prepare_data

            spec, records = TrainSpec(model="m", dataset="d"), Path(folder, "records")
            with measured("d2po, checking and tokenising"):
                check_dataset([file], records)
                prepare_data(
                    spec, ChatEncoder(tokenizer), RecordFile(records), None, Path(folder, "tokens"), Recorder()
                )
            return
        from datasets import Dataset, disable_progress_bars
        from trl import DPOConfig, DPOTrainer

        disable_progress_bars()
        processes = int(side)
        config = DPOConfig(
            folder, max_length=2048, dataset_num_proc=processes if processes > 1 else None, use_cpu=True, bf16=False
        )
        with measured(f"datasets and TRL, {processes} process(es)"):
            dataset = Dataset.from_json(str(file), cache_dir=folder)
            DPOTrainer._prepare_dataset(SimpleNamespace(_tokenizer=tokenizer), dataset, tokenizer, config, "train")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--pairs", type=int, nargs="*", default=[60_000, 600_000], help="through the service")
    parser.add_argument("--versus", type=int, default=60_000, help="pairs for the comparison; 0 leaves it out")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        return prepare(options.side, options.data, options.model)
    for count, compare in [(options.versus, True)] * bool(options.versus) + [(count, False) for count in options.pairs]:
        with tempfile.TemporaryDirectory() as folder:
            file = write_file(options.data, count, Path(folder, "pairs.jsonl"))
            print(f"{count:,} pairs, {file.stat().st_size / 1e6:,.0f} MB", flush=True)
            if not compare:
                through_the_service(file, options.model)
            for side in ("d2po", "1", str(os.cpu_count())) if compare else ():
                subprocess.run([sys.executable, __file__, file, "--model", options.model, "--side", side], check=True)
    return None


if __name__ == "__main__":
    main()
