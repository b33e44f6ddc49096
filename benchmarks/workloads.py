"""The pairs that both trainers get."""

import json
import os
import random
import subprocess
import sys
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from d2po_core.data.chat import ChatEncoder, Encoded
from d2po_core.data.check import check_dataset
from d2po_core.data.records import Record, read_records
from d2po_core.process_environment import PROCESS_ENVIRONMENT

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_LENGTH = 2560
SHAPES = ("natural", "short", "long")


def write_pairs(data: Path, shape: str, count: int, encoder: ChatEncoder, path: Path) -> Path:
    """A seeded sample of the pairs that fit whole, so that neither trainer cuts or drops any."""
    checked = path.with_suffix(".all")
    check_dataset([data], checked)
    shuffled = list(read_records(checked))
    random.Random(0).shuffle(shuffled)
    records = (_reshaped(record, shape, encoder, shuffled) for record in shuffled)
    pairs = list(islice(_fitting(records, encoder), count))
    if len(pairs) < count:
        raise SystemExit(f"{data} has only {len(pairs)} pairs that fit")
    path.write_bytes(b"".join(record.as_line() for record in pairs))
    return path


def _fitting(records: Iterator[Record], encoder: ChatEncoder) -> Iterator[Record]:
    for record in records:
        [encoded] = encoder.encode([record])
        if isinstance(encoded, Encoded) and len(encoded.example.prompt) + max(encoded.example.lengths) <= MAX_LENGTH:
            yield record


def _reshaped(record: Record, shape: str, encoder: ChatEncoder, others: list[Record]) -> Record:
    """`short` cuts prompt and answers to 32 tokens. `long` extends each answer to 2,000 with later rows' answers."""

    def clipped(text: str, tokens: int) -> str:
        return str(encoder.tokenizer.decode(encoder.tokenize([text])[0][:tokens].tolist()))

    if shape == "natural":
        return record
    if shape == "short":
        prompt = [{"role": "user", "content": clipped(record.prompt[-1]["content"], 32)}]
        texts = [clipped(response["content"], 32) for response in record.responses]
    else:
        prompt = record.prompt
        following = list(islice(cycle(others), others.index(record), others.index(record) + 40))
        texts = [clipped("\n\n".join(row.responses[side]["content"] for row in following), 2000) for side in (0, 1)]
    return Record(line=record.line, prompt=prompt, responses=[{"role": "assistant", "content": t} for t in texts])


def run_side(run: dict[str, Any]) -> dict[str, Any]:
    """Both trainers get the same allocator settings, cores and fresh process."""
    command = [sys.executable, str(Path(__file__).with_name("sides.py")), json.dumps(run)]
    finished = subprocess.run(command, env=os.environ | PROCESS_ENVIRONMENT, capture_output=True, text=True)
    if finished.returncode:
        return {"error": (finished.stderr.strip().splitlines() or [f"exit status {finished.returncode}"])[-1]}
    figures: dict[str, Any] = json.loads(finished.stdout.splitlines()[-1])
    return figures | {"pairs_per_second": figures["pairs"] / figures["seconds"]}
