"""Recognises a row's layout and turns it into a record."""

import json
from typing import Any

from d2po_core.data.readers import MalformedRow
from d2po_core.data.records import Message, Record, SkippedRow

_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool")}
_SHAREGPT_ROLES = _ROLES | {"human": "user", "gpt": "assistant", "observation": "tool", "function_call": "assistant"}
_SIDES = ("chosen", "rejected")


def to_record(row: Any, line: int) -> tuple[str, Record]:
    """The layout's name and the record. Raises MalformedRow or SkippedRow."""
    if not isinstance(row, dict):
        raise MalformedRow("a row must be a JSON object")
    for side in _SIDES:
        if row.get(side) is None:
            raise MalformedRow(f"'{side}' is missing; the row has {list(row)[:10]}")
    if row.get("conversations") is not None:
        layout, conversations = "sharegpt", _sharegpt_conversations(row)
    else:
        layout, conversations = "trl_conversational", _trl_conversations(row)
    if system := row.get("system"):
        conversations = [_with_system(conversation, system) for conversation in conversations]
    prompt, responses = _split_last_turns(conversations)
    record = Record(
        line=line,
        prompt=prompt,
        responses=responses,
        tools=_tools(row.get("tools")),
        template_arguments=_embedded_json(row.get("chat_template_kwargs"), "chat_template_kwargs", dict),
    )
    return layout, record


def _trl_conversations(row: dict[str, Any]) -> list[list[Message]]:
    if any(isinstance(row[side], str) for side in _SIDES):
        raise MalformedRow(
            '\'chosen\' and \'rejected\' must be lists of messages, such as [{"role": "assistant", "content": "..."}]'
        )
    given = row.get("prompt")
    prompt = [{"role": "user", "content": given}] if isinstance(given, str) else _messages(given or [], "prompt")
    sides = [_messages(row[side], side) for side in _SIDES]
    # Sides that open with a question may hold the whole conversation, which `prompt` then only repeats.
    repeated = all(side[: len(prompt)] == prompt for side in sides)
    opens_with_question = all(side and side[0]["role"] != "assistant" for side in sides)
    return sides if opens_with_question and (repeated or isinstance(given, str)) else [prompt + side for side in sides]


def _sharegpt_conversations(row: dict[str, Any]) -> list[list[Message]]:
    prompt = _messages(row["conversations"], "conversations")
    sides = [
        [{"role": "assistant", "content": row[side]}] if isinstance(row[side], str) else row[side] for side in _SIDES
    ]
    return [prompt + _messages(turns, name) for turns, name in zip(sides, _SIDES, strict=True)]


def _messages(value: Any, name: str) -> list[Message]:
    if isinstance(value, dict):
        return [_message(value, name)]
    if not isinstance(value, list):
        raise MalformedRow(f"'{name}' must be a list of messages")
    return [_message(turn, f"{name}[{index}]") for index, turn in enumerate(value)]


def _message(turn: Any, name: str) -> Message:
    if not isinstance(turn, dict):
        raise MalformedRow(f"'{name}' must be a message object")
    role_key, text_key, roles = ("from", "value", _SHAREGPT_ROLES) if "from" in turn else ("role", "content", _ROLES)
    role, text = turn.get(role_key), turn.get(text_key)
    role = role.strip().lower() if isinstance(role, str) else role
    if not isinstance(role, str) or role not in roles:
        raise MalformedRow(f"'{name}.{role_key}' is {role!r:.40}; expected one of {', '.join(roles)}")
    if role == "function_call":
        calls = _embedded_json(text, f"{name}.{text_key}", (dict, list))
        calls = calls if isinstance(calls, list) else [calls]
        return {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": c} for c in calls]}
    if text is None and turn.get("tool_calls"):
        text = ""
    if not isinstance(text, str):
        raise MalformedRow(f"'{name}.{text_key}' must be text")
    others = {key: value for key, value in turn.items() if key not in (role_key, text_key) and value is not None}
    return others | {"role": roles[role], "content": text}


def _with_system(conversation: list[Message], system: Any) -> list[Message]:
    if not isinstance(system, str):
        raise MalformedRow("'system' must be text")
    if not conversation or conversation[0]["role"] != "system":
        return [{"role": "system", "content": system}, *conversation]
    if conversation[0]["content"] != system:
        raise MalformedRow("the row has both a 'system' field and a different system message")
    return conversation


def _split_last_turns(conversations: list[list[Message]]) -> tuple[list[Message], list[Message]]:
    for name, conversation in zip(_SIDES, conversations, strict=True):
        if not conversation or conversation[-1]["role"] != "assistant":
            raise MalformedRow(f"'{name}' must end with an assistant message")
    prompt = conversations[0][:-1]
    responses = [conversation[-1] for conversation in conversations]
    if any(conversation[:-1] != prompt for conversation in conversations):
        raise SkippedRow("different_histories")
    if not prompt:
        raise MalformedRow("the row has no prompt")
    if prompt[-1]["role"] == "assistant":
        raise MalformedRow("the prompt must not end with an assistant message")
    if not all(response["content"].strip() or response.get("tool_calls") for response in responses):
        raise SkippedRow("empty_response")
    if responses[0] == responses[1]:
        raise SkippedRow("identical_responses")
    return prompt, responses


def _tools(value: Any) -> list[dict[str, Any]] | None:
    tools = _embedded_json(value, "tools", list)
    if tools and not all(isinstance(tool, dict) for tool in tools):
        raise MalformedRow("'tools' must be a list of objects")
    return [tool if "function" in tool else {"type": "function", "function": tool} for tool in tools] if tools else None


def _embedded_json(value: Any, name: str, expected: type | tuple[type, ...]) -> Any:
    """A field that people store either as JSON or as JSON text."""
    if not value:
        return None
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise MalformedRow(f"'{name}' is not valid JSON") from None
    if not isinstance(parsed, expected):
        raise MalformedRow(f"'{name}' must be a JSON {'list' if expected is list else 'object'}")
    return parsed or None
