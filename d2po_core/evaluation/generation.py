"""Greedy answers, from the same prompt tokens as in training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import GenerationConfig

from d2po_core.data.chat import ChatEncoder
from d2po_core.data.example import Tokens
from d2po_core.errors import is_out_of_memory
from d2po_core.models.loading import Model, context_length

_LARGEST_BATCH = 32


@dataclass(frozen=True)
class Answer:
    text: str
    tokens: int
    cut_off: bool


def generate_answers(
    model: Model, encoder: ChatEncoder, prompts: Sequence[Tokens], max_new_tokens: int
) -> Iterator[dict[int, Answer]]:
    """Yield each batch's answers by the index of their prompt. Prompts of like length go together."""
    stops = encoder.stop_tokens(model.generation_config.eos_token_id)
    # A model's own defaults, such as a repetition penalty, would make its decoding differ from its rival's.
    model.generation_config = GenerationConfig(do_sample=False, eos_token_id=stops, pad_token_id=stops[0])
    context = context_length(model.config) or max(map(len, prompts)) + max_new_tokens
    limits = [min(max_new_tokens, context - len(prompt)) for prompt in prompts]
    waiting = sorted(range(len(prompts)), key=lambda index: -len(prompts[index]))
    size = _LARGEST_BATCH
    while waiting:
        batch = [index for index in waiting[:size] if limits[index] == limits[waiting[0]]]
        try:
            continuations = _continue(model, [prompts[index] for index in batch], limits[batch[0]], stops[0])
        except Exception as error:
            if len(batch) == 1 or not is_out_of_memory(error):
                raise
            size = len(batch) // 2
            continue
        del waiting[: len(batch)]
        answers = {}
        for index, tokens in zip(batch, continuations, strict=True):
            length = next((place for place, token in enumerate(tokens) if token in stops), len(tokens))
            text = str(encoder.tokenizer.decode(tokens[:length], skip_special_tokens=True))
            answers[index] = Answer(text.strip(), length, cut_off=length == len(tokens))
        yield answers


def _continue(model: Model, prompts: list[Tokens], max_new_tokens: int, padding: int) -> Any:
    width = max(map(len, prompts))
    tokens = torch.tensor([[padding] * (width - len(prompt)) + prompt.tolist() for prompt in prompts])
    # From the lengths, not the ids: the padding token also ends the prompt's earlier turns.
    mask = torch.arange(width) >= torch.tensor([width - len(prompt) for prompt in prompts])[:, None]
    output = model.generate(
        input_ids=tokens.to(model.device), attention_mask=mask.long().to(model.device), max_new_tokens=max_new_tokens
    )
    return output[:, width:].tolist()
