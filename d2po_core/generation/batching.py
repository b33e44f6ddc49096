"""Continuous batching: a finished answer leaves its slot to the next prompt at once, and nothing is padded."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig

from d2po_core.data.example import Tokens, shared_length
from d2po_core.engine.attention import IMPLEMENTATION
from d2po_core.engine.memory import free_bytes
from d2po_core.engine.norms import set_fast_norms
from d2po_core.errors import NonFiniteError
from d2po_core.generation.slots import SlotAttention
from d2po_core.models.loading import Model

_MOST_SLOTS = {"cpu": 64, "cuda": 256}
_MEMORY_SHARE = 0.6
_PROMPT_TOKENS_AT_ONCE = 512


@dataclass(frozen=True)
class Request:
    prompt: Tokens
    max_new_tokens: int
    temperature: float = 0
    seed: int = 0
    """Its draws depend on this alone, never on its neighbours."""


@dataclass
class _Sequence:
    index: int
    request: Request
    random: np.random.Generator
    tokens: list[int]

    @property
    def length(self) -> int:
        return len(self.request.prompt) + len(self.tokens)

    def has_ended(self, stops: Collection[int]) -> bool:
        return self.tokens[-1] in stops or len(self.tokens) >= self.request.max_new_tokens


@torch.no_grad()
def continue_in_slots(
    model: Model, requests: Sequence[Request], stops: Collection[int], slots: int | None = None
) -> Iterator[tuple[int, list[int]]]:
    """Yield each request's index and new tokens as it ends. The model must have passed the fast path's check."""
    set_fast_norms(model, True)
    model.set_attn_implementation(IMPLEMENTATION)
    for layer in model.modules():
        if type(layer) is torch.nn.Linear and layer.bias is None and layer.weight.is_cpu:
            layer.forward = partial(_weights_first, layer)
    slots = min(len(requests), slots or _slots_that_fit(model, requests))
    cache, active = SlotAttention(slots), list[_Sequence]()
    waiting = deque(sorted(range(len(requests)), key=lambda index: -len(requests[index].prompt)))
    # What all prompts open with, such as a system prompt, is computed once. A prompt's last token never counts.
    opening = min(shared_length(requests[0].prompt, request.prompt[:-1]) for request in requests)

    def run(first_slot: int, tokens: list[list[int]], starts: list[int]) -> Tensor:
        positions = (torch.tensor(starts)[:, None] + torch.arange(len(tokens[0]))).to(model.device)
        cache.begin(first_slot, positions, [start + len(tokens[0]) for start in starts])
        inputs = {"input_ids": torch.tensor(tokens, device=model.device), "position_ids": positions}
        flat = {name: tensor.view(1, -1) for name, tensor in inputs.items()}
        logits: Tensor = model(**flat, use_cache=False, logits_to_keep=len(tokens), packed_attention=cache).logits[0]
        return logits

    while waiting or active:
        if waiting and len(active) < slots:
            request = requests[index := waiting.popleft()]
            known = opening if active else 0
            cache.move(0, len(active), known)
            for start in range(known, len(request.prompt), _PROMPT_TOKENS_AT_ONCE):
                logits = run(len(active), [request.prompt[start : start + _PROMPT_TOKENS_AT_ONCE].tolist()], [start])
            active.append(_Sequence(index, request, np.random.default_rng(request.seed), []))
            _choose(logits, active[-1:])
        else:
            _choose(run(0, [each.tokens[-1:] for each in active], [each.length - 1 for each in active]), active)
        for slot in reversed(range(len(active))):
            if (sequence := active[slot]).has_ended(stops):
                if (last := active.pop()) is not sequence:
                    cache.move(len(active), slot, last.length - 1)
                    active[slot] = last
                yield sequence.index, sequence.tokens


def continue_plainly(
    model: Model, requests: Sequence[Request], stops: Sequence[int]
) -> Iterator[tuple[int, list[int]]]:
    """One at a time, for a model whose layers keep more than keys and values."""
    # A model's own defaults, such as a repetition penalty, would make its decoding differ from its rival's.
    model.generation_config = GenerationConfig(eos_token_id=list(stops), pad_token_id=stops[0])
    for index, request in enumerate(requests):
        torch.manual_seed(request.seed)
        sampling = {"do_sample": True, "temperature": request.temperature, "top_k": 0} if request.temperature else {}
        tokens = torch.tensor(request.prompt, dtype=torch.long, device=model.device)[None]
        output = model.generate(
            tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=request.max_new_tokens, **sampling
        )
        yield index, output[0, len(request.prompt) :].tolist()


def _weights_first(layer: torch.nn.Linear, inputs: Tensor) -> Tensor:
    """With few rows, the CPU's library is a fifth faster at the transposed product."""
    return (layer.weight @ inputs.flatten(0, -2).T).T.contiguous().view(*inputs.shape[:-1], layer.out_features)


def _choose(logits: Tensor, sequences: Sequence[_Sequence]) -> None:
    highest, likeliest = logits.max(1)
    if not highest.isfinite().all():
        raise NonFiniteError("The model gives non-finite scores. Check its weights.", field="model")
    for row, sequence, token in zip(logits, sequences, likeliest.tolist(), strict=True):
        if temperature := sequence.request.temperature:
            cumulative = (row.double() / temperature).softmax(0).cumsum(0)
            token = int(torch.searchsorted(cumulative, sequence.random.random() * cumulative[-1]))
        sequence.tokens.append(token)


def _slots_that_fit(model: Model, requests: Sequence[Request]) -> int:
    config = model.config.get_text_config()
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    longest = max(len(request.prompt) + request.max_new_tokens for request in requests)
    slot_bytes = 2 * config.num_hidden_layers * heads * size * model.dtype.itemsize * longest
    return int(max(1, min(_MOST_SLOTS[model.device.type], _MEMORY_SHARE * free_bytes(model.device) // slot_bytes)))
