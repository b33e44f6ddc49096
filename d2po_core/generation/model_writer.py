"""A local model that answers prompts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from d2po_core.data.chat import TEMPLATE_ERRORS, ChatEncoder
from d2po_core.data.example import Tokens
from d2po_core.errors import EvaluationFailedError
from d2po_core.generation.batching import Request, continue_in_slots, continue_plainly
from d2po_core.generation.writers import Answer, Prompt
from d2po_core.judging.replies import Replies, Reply
from d2po_core.models.loading import context_length, load_config
from d2po_core.models.local import LocalModel


@dataclass(frozen=True)
class ModelWriter:
    """Prompts get the tokens that they have in training."""

    model: LocalModel
    encoder: ChatEncoder

    @property
    def identity(self) -> dict[str, Any]:
        return self.model.identity

    def answer(self, prompts: Sequence[Prompt], replies: Replies) -> list[Answer]:
        requests = []
        for prompt in prompts:
            tokens = self._tokens(prompt)
            if (room := self._room(prompt, tokens)) < 1:
                raise EvaluationFailedError(
                    f"Prompt {prompt.id} has {len(tokens)} tokens, which fills the context of {self.model.source.name}."
                )
            requests.append(Request(tokens, room, prompt.temperature, prompt.seed))

        def write(indices: list[int], should_stop: Callable[[], bool]) -> Iterator[tuple[int, Reply]]:
            for place, answer in self.write([requests[index] for index in indices]):
                yield indices[place], Reply(asdict(answer))
                if should_stop():
                    return

        keys = [asdict(each) | {"prompt": each.prompt.tolist(), "end": self.encoder.turn_end} for each in requests]
        return [Answer(**reply.value) for reply in replies.get("generating", self.identity, keys, write)]

    def refusal(self, prompt: Prompt) -> str | None:
        """Why it cannot answer, if it cannot."""
        try:
            room = self._room(prompt, self._tokens(prompt))
        except EvaluationFailedError:
            return "refused_by_chat_template"
        return "prompt_fills_the_context" if room < 1 else None

    def _room(self, prompt: Prompt, tokens: Tokens) -> int:
        return min(prompt.max_new_tokens, self._context - len(tokens)) if self._context else prompt.max_new_tokens

    @cached_property
    def _context(self) -> int | None:
        return context_length(load_config(self.model.source))

    def _tokens(self, prompt: Prompt) -> Tokens:
        """Where the template refuses a system turn, as Gemma's does, that opens the first question."""
        try:
            return self.encoder.prompt_tokens(prompt.record)
        except TEMPLATE_ERRORS as error:
            first, *rest = prompt.record.prompt
            if first["role"] != "system" or not rest:
                raise EvaluationFailedError(f"The chat template refuses prompt {prompt.id}: {error!s:.200}") from error
        turns = [rest[0] | {"content": f"{first['content']}\n\n{rest[0]['content']}"}, *rest[1:]]
        return self._tokens(replace(prompt, record=prompt.record.model_copy(update={"prompt": turns})))

    def write(self, requests: Sequence[Request]) -> Iterator[tuple[int, Answer]]:
        model, path = self.model.load(max(len(each.prompt) + each.max_new_tokens for each in requests))
        stops = self.encoder.stop_tokens(model.generation_config.eos_token_id)
        for index, tokens in (continue_plainly if path == "plain" else continue_in_slots)(model, requests, stops):
            has_ended = tokens[-1] in stops
            written = tokens[: len(tokens) - has_ended]
            text = str(self.encoder.tokenizer.decode(written, skip_special_tokens=True))
            yield index, Answer(text.strip(), len(written), not has_ended, text[: len(text) - len(text.lstrip())])
