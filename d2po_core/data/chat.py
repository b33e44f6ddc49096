"""Turns records into tokens: conversations as the model's chat template renders them, and raw text as it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from jinja2 import TemplateError

from d2po_core.data.example import Example, Tokens, as_tokens, shared_length
from d2po_core.data.faults import SkippedRow
from d2po_core.data.records import Message, Record
from d2po_core.errors import NoChatTemplateError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

TEMPLATE_ERRORS = (TemplateError, TypeError, ValueError, LookupError, ArithmeticError, RecursionError)
_MARKER = "@@answer@@"
_PROBE = Record(line=0, prompt=[{"role": "user", "content": "Hello"}], responses=[])
_ENDS_COMPARED = 24


@dataclass(frozen=True)
class Rendered:
    """A record as text. `head` opens the prompt and every whole, and is tokenised once."""

    head: str
    prompt: str
    wholes: list[str]
    """The prompt followed by each response."""
    ranks: tuple[int, ...]
    changes: list[str]
    """How the text departs from the record, by stable names."""


@dataclass(frozen=True)
class Encoded:
    example: Example
    changes: list[str]


class ChatEncoder:
    """Training, generation and local judges all get their tokens here."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        self.tokenizer = tokenizer
        self.plain_is_raw = False
        """How records whose form is `either` are read."""
        self._backend = getattr(tokenizer, "backend_tokenizer", None)
        self._eos = str(tokenizer.eos_token or "")
        # This call also clears any padding or truncation that the backend was saved with.
        adds_bos = tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id
        self._bos = str(tokenizer.bos_token) if adds_bos else ""
        self.turn_end, self._trailer, self._missing_end = self._find_turn_end()
        self.end_text = "" if self.turn_end is None else str(tokenizer.convert_ids_to_tokens(self.turn_end))
        head, tail, whole = self.tokenize(["a", f"{self.end_text}b c", f"a{self.end_text}b c"])
        self._splits_at_end = bool(self.end_text) and np.array_equal(np.concatenate([head, tail]), whole)

    def stop_tokens(self, declared: int | list[int] | None) -> list[int]:
        """`declared` are those of the model's own generation config, which knows nothing of another template."""
        tokens = [self.turn_end, self.tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
        return [token for token in dict.fromkeys(tokens) if token is not None]

    def is_raw(self, record: Record) -> bool:
        return record.form == "raw" or (record.form == "either" and self.plain_is_raw)

    def prompt_tokens(self, record: Record) -> Tokens:
        return self.tokenize([self._prompt_text(record)])[0]

    def tokenize(self, texts: list[str]) -> list[Tokens]:
        """The text holds its special tokens; adding them here would double the BOS."""
        if self._backend:  # skips the character offsets, which take a third of the time
            return [as_tokens(each.ids) for each in self._backend.encode_batch_fast(texts, add_special_tokens=False)]
        return [as_tokens(ids) for ids in self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]]

    def spell(self, tokens: list[int]) -> list[str]:
        """What each token adds to the text. Alone, one would lose its leading space or be half a character."""
        texts, start, shown = [], 0, 0
        for end in range(1, len(tokens) + 1):
            before, now = (str(self.tokenizer.decode(tokens[start:stop])) for stop in (shown, end))
            if now.endswith("\N{REPLACEMENT CHARACTER}") and end < len(tokens):
                texts.append("")
            else:
                texts.append(now[len(before) :])
                start, shown = shown, end
        return texts

    def encode(self, records: Sequence[Record]) -> list[Encoded | SkippedRow]:
        return self.encode_rendered([self.render(record) for record in records])

    def render(self, record: Record) -> Rendered | SkippedRow:
        responses = [self._without_end(response) for response in record.responses]
        try:
            prompt = self._prompt_text(record)
            wholes = [self._whole_text(record, prompt, response) for response in responses]
        except TEMPLATE_ERRORS as error:
            return SkippedRow(f"refused_by_chat_template: {error!s:.120}")
        # Tokens never span a special token, so the text before the prompt's last one needs tokenising only once.
        cut = max(0, prompt.rfind(self.end_text)) if self._splits_at_end else 0
        head = prompt[:cut] if all(whole.startswith(prompt[:cut]) for whole in wholes) else ""
        wholes = [whole[len(head) :] for whole in wholes]
        if any(_lacks_call(whole, response) for whole, response in zip(wholes, responses, strict=True)):
            return SkippedRow("tool_call_dropped_by_chat_template")
        changes = [] if self.is_raw(record) else self._changes(record, responses, prompt, wholes)
        return Rendered(head, prompt[len(head) :], wholes, tuple(record.places), changes)

    def encode_rendered(self, rendered: Sequence[Rendered | SkippedRow]) -> list[Encoded | SkippedRow]:
        """The texts are tokenised together, which uses every core."""
        usable = (each for each in rendered if isinstance(each, Rendered))
        flat = [text for each in usable for text in (each.head, each.prompt, *each.wholes)]
        tokens = iter(self.tokenize(flat) if flat else [])
        return [
            self._split(each, next(tokens), next(tokens), [next(tokens) for _ in each.wholes])
            if isinstance(each, Rendered)
            else each
            for each in rendered
        ]

    def _prompt_text(self, record: Record) -> str:
        if not self.is_raw(record):
            return self._apply_template(record)
        text: str = record.prompt[0]["content"]
        return text if text.startswith(self._bos) else self._bos + text

    def _whole_text(self, record: Record, prompt: str, response: Message) -> str:
        if not self.is_raw(record):
            return self._apply_template(record, response).removesuffix(self._trailer) + self._missing_end
        is_rendered_chat = self.end_text and self.end_text in prompt
        return f"{prompt}{response['content']}{self.end_text if is_rendered_chat else self._eos}"

    def _without_end(self, response: Message) -> Message:
        """Generated answers are often stored with their end token, which would then stand twice."""
        content = response["content"]
        for end in filter(None, (self._eos, self.end_text)):
            while content.rstrip().endswith(end):
                content = content.rstrip().removesuffix(end)
        return response | {"content": content}

    def _apply_template(self, record: Record, response: Message | None = None) -> str:
        if not self.tokenizer.chat_template:
            raise NoChatTemplateError(
                "The model has no chat template, so conversations cannot be written in its format. "
                "Use its instruction-tuned version, or set chat_template, to 'plain' for example.",
                field="chat_template",
            )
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

    def _changes(self, record: Record, responses: list[Message], prompt: str, wholes: list[str]) -> list[str]:
        """Templates leave out, without a word, whatever they were not written for."""
        first, contents = record.prompt[0], [message["content"] for message in (*record.prompt, *responses)]
        found = {
            "system_dropped_by_chat_template": first["role"] == "system" and _lacks(prompt, first["content"]),
            "tools_dropped_by_chat_template": record.tools and record.tools[0]["function"]["name"] not in prompt,
            "response_text_dropped_by_chat_template": any(
                _lacks(whole, text)
                for whole, response in zip(wholes, responses, strict=True)
                for text in (response["content"], response.get("reasoning_content"))
            ),
            "end_token_inside_text": self.end_text and any(self.end_text in content for content in contents),
        }
        return [name for name, happened in found.items() if happened]

    def _split(self, rendered: Rendered, head: Tokens, prompt: Tokens, wholes: list[Tokens]) -> Encoded:
        changes = rendered.changes
        if all(text.startswith(rendered.prompt) for text in rendered.wholes):
            # Where a token would straddle the boundary, the prompt keeps the tokens that it has at generation time.
            responses = tuple(
                whole[len(prompt) :]
                if shared_length(prompt, whole) == len(prompt)
                else self._continuation(text.removeprefix(rendered.prompt))
                for text, whole in zip(rendered.wholes, wholes, strict=True)
            )
        else:
            prompt = prompt[: min(shared_length(prompt, whole) for whole in wholes)]
            responses = tuple(whole[len(prompt) :] for whole in wholes)
            changes = [*changes, "context_differs_from_generation"]
        return Encoded(Example(np.concatenate([head, prompt]), responses, rendered.ranks), changes)

    def _continuation(self, text: str) -> Tokens:
        """SentencePiece gives a text that stands alone a leading space, which a continuation must not get."""
        for lead in ("\n", "\n\n.", self.end_text):
            before, whole = self.tokenize([lead, lead + text])
            if shared_length(before, whole) == len(before):
                return whole[len(before) :]
        return self.tokenize([text])[0]

    def _find_turn_end(self) -> tuple[int | None, str, str]:
        """The token that ends an answer, the text that the template puts after it, and the text that it lacks."""
        closing = ""
        if self.tokenizer.chat_template:
            closing = self._apply_template(_PROBE, {"role": "assistant", "content": _MARKER}).rpartition(_MARKER)[2]
        found = [
            (closing.index(text), -len(text), token)
            for text, token in self.tokenizer.get_added_vocab().items()
            if text.strip() and text in closing
        ]
        if not found:
            return self.tokenizer.eos_token_id, "", self._eos
        start, negated_length, token = min(found)
        return token, closing[start - negated_length :], ""


def _lacks(rendered: str, text: Any) -> bool:
    """Looks for the text's first and last words, since templates reformat the space and tags around reasoning."""
    if not isinstance(text, str) or text in rendered:
        return False
    lines = [line.strip() for line in text.replace("<think>", "\n").replace("</think>", "\n").splitlines()]
    lines = [line for line in lines if line] or [""]
    return lines[0][:_ENDS_COMPARED] not in rendered or lines[-1][-_ENDS_COMPARED:] not in rendered


def _lacks_call(rendered: str, response: Message) -> bool:
    return any(call["function"]["name"] not in rendered for call in response.get("tool_calls", ()))
