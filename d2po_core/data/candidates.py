"""A row's rated conversations, and how they become a record."""

from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Self

from d2po_core.data.faults import MalformedRow, SkippedRow
from d2po_core.data.messages import said, tools
from d2po_core.data.records import Form, Message, Record
from d2po_core.data.row import Row
from d2po_core.data.values import parsed, text

MAX_RESPONSES = 256


@dataclass(frozen=True)
class Candidates:
    layout: str
    conversations: list[list[Message]]
    """Each ends with the response that is rated."""
    scores: list[float | None]
    """Higher is better. There are none where only the prompt is wanted."""
    form: Form = "chat"
    label: bool | None = None
    is_partial: bool = False
    """The prompt's other responses are in other rows."""
    tools: list[dict[str, Any]] | None = None
    template_arguments: dict[str, Any] | None = None

    def with_context(self, row: Row) -> Self:
        """Add the fields that any layout may have, and check the conversations' shape."""
        for conversation in self.conversations:
            if not conversation or conversation[-1]["role"] != "assistant":
                raise MalformedRow("each response must end with an assistant message")
            if len(conversation) == 1:
                raise MalformedRow(f"the row has no prompt; it has {list(row)[:10]}")
        system = text(row.get("system") or "", "system")
        return replace(
            self,
            conversations=[_with_system(each, system) for each in self.conversations],
            tools=tools(row.get("tools")),
            template_arguments=parsed(row.get("chat_template_kwargs") or {}, "chat_template_kwargs", dict) or None,
        )

    def to_record(self, line: int, *, with_scores: bool = False) -> Record:
        """Raises SkippedRow where no preference is left."""
        if len(self.conversations) > MAX_RESPONSES:
            raise MalformedRow(f"the prompt has more than the limit of {MAX_RESPONSES} responses")
        context: dict[str, Any] = {
            "form": self.form,
            "tools": self.tools,
            "template_arguments": self.template_arguments,
        }
        if self.conversations and not self.scores:
            return Record(line=line, prompt=self.conversations[0][:-1], responses=[], **context)
        needed = 2 if self.label is None else 1
        if len(self.conversations) < needed:
            raise SkippedRow("single_response")
        prompt = self.conversations[0][:-1]
        if any(conversation[:-1] != prompt for conversation in self.conversations):
            raise SkippedRow("different_histories")
        if prompt[-1]["role"] == "assistant":
            raise SkippedRow("prompt_ends_with_assistant")
        rated = [(each[-1], score) for each, score in zip(self.conversations, self.scores, strict=True)]
        rated = [(response, score) for response, score in rated if _says_something(response)]
        if len(rated) < needed:
            raise SkippedRow("empty_response")
        if sum(score is not None for _, score in rated) < needed:
            raise SkippedRow("unrated")
        responses, ranks, scores = _best_first([(response, score) for response, score in rated if score is not None])
        if len(responses) < needed:
            raise SkippedRow("identical_responses")
        if ranks[-1] + 1 < needed:
            raise SkippedRow("tie")
        return Record(
            line=line,
            prompt=prompt,
            responses=responses,
            ranks=ranks if ranks[-1] + 1 < len(ranks) else None,
            scores=scores if with_scores else None,
            label=self.label,
            **context,
        )


def _says_something(response: Message) -> bool:
    return bool(response["content"].strip() or response.get("tool_calls"))


def _with_system(conversation: list[Message], system: str) -> list[Message]:
    if not system.strip():
        return conversation
    if conversation[0]["role"] != "system":
        return [said("system", system), *conversation]
    if conversation[0]["content"] != system:
        raise MalformedRow("the row has both a 'system' field and a different system message")
    return conversation


def _best_first(rated: list[tuple[Message, float]]) -> tuple[list[Message], list[int], list[float]]:
    """A response that stands twice counts once, with its mean score."""
    distinct: list[Message] = []
    for response, _ in rated:
        if response not in distinct:
            distinct.append(response)
    scores = [fmean([score for other, score in rated if other == response]) for response in distinct]
    levels = sorted(set(scores), reverse=True)
    order = sorted(range(len(distinct)), key=lambda index: -scores[index])
    best_first = [scores[index] for index in order]
    return [distinct[index] for index in order], list(map(levels.index, best_first)), best_first
