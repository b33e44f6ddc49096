"""Reads conversations: lists of messages, and transcripts in one string."""

import json
import re
from typing import Any

from d2po_core.data.faults import MalformedRow
from d2po_core.data.records import Message
from d2po_core.data.values import parsed, text

_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool")}
_ROLES |= dict.fromkeys(("gpt", "bot", "model", "function_call"), "assistant")
_ROLES |= dict.fromkeys(("observation", "function", "ipython"), "tool") | {"human": "user"}
_HH_TURN = re.compile(r"\n\n(Human|Assistant): ?")
_HELPSTEER_TURN = re.compile(r"\n?<extra_id_1>(User|Assistant)\n")


def said(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def message_text(message: Message) -> str:
    calls = message.get("tool_calls")
    return str(message.get("content") or "") + (f"\n{json.dumps(calls, ensure_ascii=False)}" if calls else "")


def conversation_text(conversation: list[Message]) -> str:
    """A lone question as it is, and anything longer as a transcript."""
    if len(conversation) == 1:
        return message_text(conversation[0])
    return "\n\n".join(f"{message['role']}: {message_text(message)}" for message in conversation)


def is_transcript(value: Any) -> bool:
    """As in Anthropic's hh-rlhf. Tools that trim cells lose its opening newlines."""
    return isinstance(value, str) and value.lstrip().startswith("Human:") and "\n\nAssistant:" in value


def transcript_turns(value: str) -> list[Message]:
    return _split_turns(_HH_TURN, f"\n\n{value.lstrip()}")[1:]


def prompt_turns(value: str) -> list[Message]:
    """A prompt in one string: a question, or a transcript that ends where the answer is to follow."""
    turns = transcript_turns(value) if is_transcript(value) else _split_turns(_HELPSTEER_TURN, value)
    return turns[:-1] if turns[-1] == said("assistant", "") else turns


def _split_turns(marker: re.Pattern[str], value: str) -> list[Message]:
    first, *rest = marker.split(value)
    spoken = zip(rest[::2], rest[1::2], strict=True)
    return [said("user", first), *(said(_ROLES[role.lower()], words.strip()) for role, words in spoken)]


def messages(value: Any, name: str, keys: tuple[str, str]) -> list[Message]:
    """`keys` are those under which a message holds its role and its text."""
    if isinstance(value, dict):
        return [_message(value, name, keys)]
    if not isinstance(value, list):
        raise MalformedRow(f"'{name}' must be text or a list of messages")
    return [_message(turn, f"{name}[{index}]", keys) for index, turn in enumerate(value)]


def _message(turn: Any, name: str, keys: tuple[str, str]) -> Message:
    if not isinstance(turn, dict):
        raise MalformedRow(f"'{name}' must be a message object")
    role_key, text_key = ("from", "value") if keys[0] not in turn and "from" in turn else keys
    role, content = turn.get(role_key), turn.get(text_key)
    role = role.strip().lower() if isinstance(role, str) else role
    if not isinstance(role, str) or role not in _ROLES:
        raise MalformedRow(f"'{name}.{role_key}' is {role!r:.40}; expected one of {', '.join(_ROLES)}")
    others = {
        key: value for key, value in sorted(turn.items()) if key not in (role_key, text_key) and value is not None
    }
    if role == "function_call":
        calls = parsed(content, f"{name}.{text_key}", (dict, list))
        content, others["tool_calls"] = "", calls if isinstance(calls, list) else [calls]
    if calls := others.pop("tool_calls", None):
        others["tool_calls"] = [_call(call, f"{name}.tool_calls") for call in parsed(calls, f"{name}.tool_calls")]
        content = content or ""
    if isinstance(content, list) and all(isinstance(part, dict) and part.get("type") == "text" for part in content):
        content = "".join(text(part.get("text"), f"{name}.{text_key}") for part in content)
    return said(_ROLES[role], text(content, f"{name}.{text_key}")) | others


def _function(value: Any, name: str) -> dict[str, Any]:
    """In the wrapping that chat templates expect."""
    wrapped = value if isinstance(value, dict) and "function" in value else {"type": "function", "function": value}
    if not (isinstance(wrapped["function"], dict) and isinstance(wrapped["function"].get("name"), str)):
        raise MalformedRow(f"'{name}' must hold objects that name a function")
    return wrapped


def _call(value: Any, name: str) -> dict[str, Any]:
    """OpenAI's arguments are JSON text, which a template would encode a second time."""
    call = _function(value, name)
    arguments = parsed(call["function"].get("arguments") or {}, f"{name}.arguments", dict)
    return call | {"function": call["function"] | {"arguments": arguments}}


def tools(value: Any) -> list[dict[str, Any]] | None:
    return [_function(tool, "tools") for tool in parsed(value or [], "tools")] or None
