"""The GPU checks and the timing against TRL, on randomly initialised Llama shapes. Downloads nothing.

    python benchmarks/gpu.py 1b 8b

`tiny` runs the same steps anywhere in a minute.
"""

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast
from versus_trl import OBJECTIVES, common_settings, compare

from d2po_core.data.example import Example, as_tokens
from d2po_core.data.records import Record
from d2po_core.engine.ranks import local_device
from d2po_core.engine.scorer import AttentionPath, Scorer
from d2po_core.engine.verify import choose_path
from d2po_core.models.loading import load_config, load_model
from d2po_core.models.sources import ModelSource

_FIELDS = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
SHAPES = {
    "tiny": (1000, 64, 128, 2, 4, 2),
    "1b": (128_256, 2048, 8192, 16, 32, 8),
    "8b": (128_256, 4096, 14_336, 32, 32, 8),
}
WORDS = 990
TEMPLATE = (
    "{% for m in messages %}{{ m.role }} {{ m.content }} <end> {% endfor %}{{ 'assistant ' if add_generation_prompt }}"
)


def write_model(shape: str, folder: Path) -> ModelSource:
    config = LlamaConfig(**dict(zip(_FIELDS, SHAPES[shape], strict=True)), max_position_embeddings=8192)
    config.tie_word_embeddings = shape != "8b"
    with local_device():
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    words = ["user", "assistant", "<end>", *map(str, range(WORDS))]
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, unk_token="0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    special = {"eos_token": "<end>", "pad_token": "<end>"}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=TEMPLATE, **special).save_pretrained(folder)
    return ModelSource(shape, folder, shape)


def write_pairs(count: int, path: Path) -> Path:
    """Log-normal lengths, with means near a chat mix's: 450 tokens a prompt and 315 a response."""
    random = np.random.default_rng(0)

    def turn(role: str, median: int, longest: int) -> dict[str, str]:
        length = min(longest, math.ceil(random.lognormal(math.log(median), 0.8)))
        return {"role": role, "content": " ".join(map(str, random.integers(WORDS, size=length)))}

    rows = (
        Record(line=line, prompt=[turn("user", 350, 1500)], responses=[turn("assistant", 240, 1000) for _ in range(2)])
        for line in range(count)
    )
    path.write_bytes(b"".join(row.as_line() for row in rows))
    return path


def check_kernel(source: ModelSource) -> None:
    """The start-up check covers scores. This holds the chosen kernel's bf16 gradient to the plain path's own error."""
    device = local_device()
    verdict = choose_path(source, "bf16", 2048, device)
    assert verdict.path == ("varlen" if device.type == "cuda" else "blocks"), verdict
    config = load_config(source)
    config.num_hidden_layers = 2
    random = np.random.default_rng(0)
    pieces = [
        [as_tokens(random.integers(WORDS, size=size)) for size in sizes] for sizes in ((700, 300, 41), (9, 5, 200))
    ]
    examples = [Example(prompt, tuple(responses)) for prompt, *responses in pieces]

    def gradient(path: AttentionPath, dtype: torch.dtype) -> torch.Tensor:
        scorer = Scorer(load_model(source, dtype, config=config).to(device), path, device)
        scorer(examples).sum().backward()
        return torch.cat([weight.grad.float().flatten() for weight in scorer.parameters()])

    exact = gradient("plain", torch.float32)
    errors = {
        path: ((gradient(path, torch.bfloat16) - exact).norm() / exact.norm()).item()
        for path in ("plain", verdict.path)
    }
    print(f"{source.name}: relative bf16 gradient errors {errors}")
    assert errors[verdict.path] < 2 * errors["plain"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="+", choices=SHAPES)
    parser.add_argument("--pairs", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--trl", nargs="+", default=["batch-1", "batch-2", "batch-4"])
    parser.add_argument(
        "--peak", type=float, default=989, help="the card's dense bf16 TFLOP/s; an H100 SXM's by default"
    )
    options = parser.parse_args()
    for shape in options.shapes:
        with tempfile.TemporaryDirectory() as folder:
            source = write_model(shape, Path(folder, "model"))
            check_kernel(source)
            torch.cuda.empty_cache()
            # All weights of 8B need 128 GB with their optimiser state, which is more than one card has.
            common = common_settings(source, write_pairs(options.pairs, Path(folder, "pairs")), 64, lora=shape == "8b")
            medians = compare(common, list(OBJECTIVES), options.trl, options.rounds)
        assert set(OBJECTIVES) <= set(medians), "a d2po run failed"
        rate = medians["d2po"]["update_rate"] / 1e12
        print(f"{shape}: an update reaches {rate:.3g} TFLOP/s, {rate / options.peak:.1%} of the peak")


if __name__ == "__main__":
    main()
