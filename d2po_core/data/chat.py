"""Turns records into tokens, as the model's chat template renders them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError

from d2po_core.data.example import Example, Tokens, as_tokens, shared_length
from d2po_core.data.records import Message, Record, SkippedRow

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_MARKER = "@@answer@@"


@dataclass(frozen=True)
class Encoded:
    example: Example
    context_differs: bool
    """The template renders the prompt differently once the answer follows it."""


class ChatEncoder:
    """Training, generation and local judges all get their tokens here."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        self.tokenizer = tokenizer
        self.turn_end, self._trailer, self._missing_end = self._find_turn_end()

    def prompt_tokens(self, record: Record) -> Tokens:
        return self.tokenize([self._render(record)])[0]

    def tokenize(self, texts: list[str]) -> list[Tokens]:
        # The template writes the special tokens; adding them here would double the BOS.
        batch = self.tokenizer(texts, add_special_tokens=False, return_attention_mask=False, verbose=False)
        return [as_tokens(ids) for ids in batch["input_ids"]]

    def encode(self, records: Sequence[Record]) -> list[Encoded | SkippedRow]:
        """One result a record. The texts are tokenised together, which uses every core."""
        rendered = [self._render_all(record) for record in records]
        flat = [text for texts in rendered if isinstance(texts, list) for text in texts]
        tokens = iter(self.tokenize(flat) if flat else [])
        return [
            self._split(texts, [next(tokens) for _ in texts]) if isinstance(texts, list) else texts
            for texts in rendered
        ]

    def _render(self, record: Record, response: Message | None = None) -> str:
        # A row's own arguments are template variables; they must not replace the template or the options.
        options: dict[str, Any] = {
            "chat_template": None,
            "tokenize": False,
            "continue_final_message": False,
            "return_assistant_tokens_mask": False,
            "add_generation_prompt": response is None,
            "tools": record.tools,
        }
        messages = [*record.prompt, response] if response else record.prompt
        return str(self.tokenizer.apply_chat_template(messages, **(record.template_arguments or {}) | options))

    def _render_all(self, record: Record) -> list[str] | SkippedRow:
        try:
            whole = [self._render(record, response) for response in record.responses]
            return [self._render(record), *(text.removesuffix(self._trailer) + self._missing_end for text in whole)]
        except (TemplateError, TypeError, ValueError) as error:
            return SkippedRow(f"refused_by_chat_template: {error!s:.120}")

    def _split(self, texts: list[str], tokens: list[Tokens]) -> Encoded:
        prompt_text, *whole_texts = texts
        prompt, *wholes = tokens
        if not all(text.startswith(prompt_text) for text in whole_texts):
            length = min(shared_length(prompt, whole) for whole in wholes)
            return Encoded(Example(prompt[:length], tuple(whole[length:] for whole in wholes)), context_differs=True)
        # Where a token would straddle the boundary, the prompt keeps the tokens that it has at generation time.
        responses = tuple(
            whole[len(prompt) :]
            if shared_length(prompt, whole) == len(prompt)
            else self.tokenize([text.removeprefix(prompt_text)])[0]
            for text, whole in zip(whole_texts, wholes, strict=True)
        )
        return Encoded(Example(prompt, responses), context_differs=False)

    def _find_turn_end(self) -> tuple[int | None, str, str]:
        """The token that ends an answer, the text that the template puts after it, and the text that it lacks."""
        probe = Record(line=0, prompt=[{"role": "user", "content": "Hello"}], responses=[])
        closing = self._render(probe, {"role": "assistant", "content": _MARKER}).rpartition(_MARKER)[2]
        found = [
            (closing.index(text), -len(text), token)
            for text, token in self.tokenizer.get_added_vocab().items()
            if text.strip() and text in closing
        ]
        if not found:
            return self.tokenizer.eos_token_id, "", self.tokenizer.eos_token or ""
        start, negated_length, token = min(found)
        return token, closing[start - negated_length :], ""
