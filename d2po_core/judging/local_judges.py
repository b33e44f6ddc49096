"""Judges that the worker runs itself: a chat model, or a reward model."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch

from d2po_core.data.chat import Encoded
from d2po_core.data.example import Example
from d2po_core.data.messages import conversation_text, said
from d2po_core.data.records import Record
from d2po_core.engine.ranks import local_device
from d2po_core.engine.scorer import Scorer
from d2po_core.errors import EvaluationFailedError
from d2po_core.judging.asks import Ask, Verdict
from d2po_core.judging.judges import Conversation, as_verdicts
from d2po_core.judging.replies import Replies, Reply
from d2po_core.models.loading import DTYPES, context_length, load_config, load_encoder, load_reward_model
from d2po_core.models.local import LocalModel


@dataclass(frozen=True)
class ModelJudge:
    """It weighs the labels and writes nothing, so even a small model always gives a verdict."""

    model: LocalModel

    @property
    def identity(self) -> dict[str, Any]:
        return self.model.identity

    def decide(self, asks: Sequence[Ask], replies: Replies, failure_share: float) -> list[Verdict]:
        def produce(indices: list[int], should_stop: Callable[[], bool]) -> Iterator[tuple[int, Reply]]:
            examples = self._examples([asks[index] for index in indices])
            lengths = [len(example.prompt) + max(example.lengths) for example in examples]
            context = context_length(load_config(self.model.source)) or max(lengths)
            model, path = self.model.load(min(context, max(lengths)))
            scorer = Scorer(model, path, model.device)
            for index, example, length in zip(indices, examples, lengths, strict=True):
                if should_stop():
                    return
                too_long = Reply({}, f"The question has {length} tokens, more than the judge's context of {context}.")
                yield index, too_long if length > context else _weigh(scorer, asks[index], example)

        requests = [[ask.form.name, ask.form.lead, ask.messages] for ask in asks]
        return as_verdicts(replies.get("judging", self.identity, requests, produce, failure_share))

    def _examples(self, asks: Sequence[Ask]) -> list[Example]:
        records = [
            Record(
                line=0,
                # Some templates refuse a system turn.
                prompt=[said("user", "\n\n".join(message["content"] for message in ask.messages))],
                responses=[said("assistant", ask.form.lead + label) for label in ask.form.labels],
                template_arguments={"enable_thinking": False},
            )
            for ask in asks
        ]
        examples = []
        for encoded in load_encoder(self.model.source).encode(records):
            if not isinstance(encoded, Encoded):
                raise EvaluationFailedError(f"The judge's chat template fails: {encoded}", field="judge.model")
            examples.append(encoded.example.cut(length - 1 for length in encoded.example.lengths))  # no end token
        return examples


@torch.no_grad()
def _weigh(scorer: Scorer, ask: Ask, example: Example) -> Reply:
    totals = torch.stack([scores.double().sum() for scores in scorer([example]).split(example.lengths)])
    if not totals.isfinite().all():
        return Reply({}, "The judge's scores are not finite.")
    chances = totals.softmax(0).tolist()
    shown = ", ".join(
        f"{label.rstrip(']')} {chance:.3f}" for label, chance in zip(ask.form.labels, chances, strict=True)
    )
    return Reply(asdict(Verdict(ask.form.from_probabilities(chances), f"The labels' probabilities: {shown}.")))


@dataclass(frozen=True)
class ModelRewards:
    model: LocalModel

    @property
    def identity(self) -> dict[str, Any]:
        return self.model.identity

    def score(self, conversations: Sequence[Conversation], replies: Replies, failure_share: float) -> list[Reply]:
        @torch.no_grad()
        def produce(indices: list[int], should_stop: Callable[[], bool]) -> Iterator[tuple[int, Reply]]:
            model, tokenizer = load_reward_model(self.model.source, DTYPES[self.model.precision])
            model.to(local_device())
            limit = min(context_length(model.config) or 2**20, tokenizer.model_max_length)
            for index in indices:
                if should_stop():
                    return
                if tokenizer.chat_template:  # it writes the special tokens
                    texts = [tokenizer.apply_chat_template(conversations[index], tokenize=False)]
                else:
                    texts = [conversation_text(conversations[index][:-1]), conversations[index][-1]["content"]]
                options = {"add_special_tokens": not tokenizer.chat_template, "truncation": True, "max_length": limit}
                inputs = tokenizer(*texts, return_tensors="pt", **options)
                score = model(**inputs.to(model.device)).logits.item()
                value = {"score": score, "truncated": inputs["input_ids"].shape[1] == limit}
                yield index, Reply(value) if math.isfinite(score) else Reply({}, "The reward is not finite.")

        return replies.get("judging", self.identity, conversations, produce, failure_share)
