"""Answer tokens a second: d2po against transformers' padded `generate` and its own continuous batching."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import torch
from transformers import GenerationConfig
from versus_trl import find_model
from workloads import MODEL

from d2po_core.data.messages import said
from d2po_core.data.records import Record
from d2po_core.engine.ranks import local_device
from d2po_core.generation.batching import Request, continue_in_slots
from d2po_core.models.loading import DTYPES, Model, load_encoder, load_model, resolve_precision
from d2po_core.process_environment import PROCESS_ENVIRONMENT


def padded(model: Model, prompts: list[list[int]], size: int) -> list[int]:
    """Prompts of like length go together, which is its best case."""
    stops, lengths = model.generation_config.eos_token_id, []
    prompts = sorted(prompts, key=len)
    for start in range(0, len(prompts), size):
        batch = prompts[start : start + size]
        width = len(batch[-1])
        tokens = torch.tensor([[stops[0]] * (width - len(prompt)) + prompt for prompt in batch], device=model.device)
        mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in batch], device=model.device)
        for row in model.generate(tokens, attention_mask=mask)[:, width:].tolist():
            lengths.append(next((place + 1 for place, token in enumerate(row) if token in stops), len(row)))
    return lengths


def run(options: argparse.Namespace) -> None:
    source, device = find_model(options.model), local_device()
    encoder, model = load_encoder(source), load_model(source, DTYPES[resolve_precision("auto", device)]).to(device)
    rows = json.loads(options.questions.read_bytes())
    asked = (rows[place * len(rows) // options.prompts]["instruction"] for place in range(options.prompts))
    prompts = [encoder.prompt_tokens(Record(line=0, prompt=[said("user", each)], responses=[])) for each in asked]
    stops, limit = encoder.stop_tokens(model.generation_config.eos_token_id), options.max_new_tokens
    model.generation_config = GenerationConfig(
        eos_token_id=stops, pad_token_id=stops[0], max_new_tokens=limit, do_sample=False
    )
    started = time.perf_counter()
    if options.side == "d2po":
        lengths = [len(tokens) for _, tokens in continue_in_slots(model, [Request(p, limit) for p in prompts], stops)]
    elif options.side == "continuous":
        outputs = model.generate_batch([prompt.tolist() for prompt in prompts], model.generation_config)
        lengths = [len(output.generated_tokens) for output in outputs.values()]
    else:
        lengths = padded(model, [prompt.tolist() for prompt in prompts], int(options.side))
    seconds = time.perf_counter() - started
    print(
        f"{options.side:>10}: {sum(lengths) / seconds:.1f} tokens a second; {sum(lengths)} tokens in {seconds:.0f} s, "
        f"from {min(lengths)} to {max(lengths)} an answer, {lengths.count(limit)} at the limit"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path, help="AlpacaEval's baseline file")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--prompts", type=int, default=64)
    parser.add_argument("--max-new-tokens", type=int, default=512)
    parser.add_argument("--sides", nargs="+", default=["d2po", "continuous", "8", "16", "32"], help="or batch sizes")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    for side in () if options.side else options.sides:
        subprocess.run([sys.executable, *sys.argv, "--side", side], env=os.environ | PROCESS_ENVIRONMENT, check=True)
    if options.side:
        run(options)


if __name__ == "__main__":
    main()
