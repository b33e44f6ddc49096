"""A model that says one thing, which every benchmark reads as a verdict, and `transformers serve` for it."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import torch
from transformers import AutoModelForCausalLM

from tests.support.servers import free_port, wait_for
from tests.support.tiny import VOCABULARY, make_model, make_tokenizer

REPLY = '```json\n{"ordered_models": [{"model": "m", "rank": 1}]}\n``` [[7]] [[A>B]]'


def make_parrot(folder):
    """The reply is one token. It follows any other token, and the end token follows it."""
    make_model(
        folder,
        "qwen3",
        vocab_size=VOCABULARY + 1,
        max_position_embeddings=2**15,
        num_hidden_layers=1,
        use_sliding_window=False,
    )
    tokenizer, model = make_tokenizer(), AutoModelForCausalLM.from_pretrained(folder)
    tokenizer.add_tokens([REPLY])
    with torch.no_grad():
        for weight in model.parameters():
            weight.fill_(weight.ndim == 1)
        model.model.embed_tokens.weight[:VOCABULARY, 0] = model.model.embed_tokens.weight[VOCABULARY, 1] = 1
        model.lm_head.weight[VOCABULARY, 0] = model.lm_head.weight[tokenizer.eos_token_id, 1] = 10
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@contextmanager
def transformers_serve(model, port=None):
    port = port or free_port()
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        model,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    quiet = {
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        "OMP_NUM_THREADS": "1",
    }
    with subprocess.Popen(command, env=os.environ | quiet) as process:
        try:
            url = f"http://127.0.0.1:{port}"
            wait_for(
                lambda: httpx.get(f"{url}/health").is_success, "transformers serve", 90, ignoring=[httpx.TransportError]
            )
            yield f"{url}/v1"
        finally:
            process.kill()
