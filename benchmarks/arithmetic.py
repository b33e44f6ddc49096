"""How many floating-point operations the updates need, and how many the machine can do."""

import time

import torch

from d2po_core.engine.packing import micro_batches, pack
from d2po_core.models.loading import DTYPES, load_skeleton
from d2po_core.models.sources import ModelSource
from d2po_core.training.data import PreparedData


def update_operations(source: ModelSource, data: PreparedData, token_budget: int, *, lora: bool) -> float:
    """The useful ones only: nothing masked, nothing recomputed, and not the adapters' own."""
    model = load_skeleton(source)
    config = model.config
    head = config.vocab_size * config.hidden_size
    body = sum(weight.numel() for weight in model.base_model.layers.parameters() if weight.ndim > 1)
    last_mlp = 3 * config.hidden_size * config.intermediate_size
    attention = 2 * config.num_hidden_layers * config.num_attention_heads * config.head_dim
    products = scores = 0.0
    for step in range(1, data.schedule.steps + 1):
        examples = [data.corpus.cut(index, data.training_needs) for index in data.schedule.batch(step)]
        for batch in micro_batches([example.size for example in examples], token_budget, 1)[0]:
            row = pack([examples[index] for index in batch], torch.device("cpu"))
            unscored = len(row.tokens) - len(row.scored_index.unique())
            products += body * len(row.tokens) - last_mlp * unscored + head * len(row.targets)
            scores += attention * int((row.positions + 1).sum())
    return 2 * ((2 if lora else 3) * products + 3 * scores)


def product_rate(precision: str) -> float:
    """Operations a second in large matrix products, at their best of ten."""
    size, device = (8192, "cuda") if torch.cuda.is_available() else (2048, "cpu")
    matrix = torch.randn(size, size, dtype=DTYPES[precision], device=device)
    timings = []
    for _ in range(10):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        timings.append(time.perf_counter() - started)
    return 2 * size**3 / min(timings)
