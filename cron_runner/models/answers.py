"""Decides whether a turn is an answer, and takes the thinking out of its text."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from cron_runner.models.turns import Finish, Reply
from cron_runner.spend.json_values import as_json

_CODE = r"```.*?```|`[^`\n]+`"
_THINK = r"(?:seed:)?(?:think|thinking|thought)"
_OPENS = rf"<{_THINK}>|\[THINK\]|◁think▷|<\|channel\|>analysis"
_CLOSES = rf"</{_THINK}>|\[/THINK\]|◁/think▷|<\|channel\|>final<\|message\|>"
_ANY_TAG = re.compile(f"{_OPENS}|{_CLOSES}")
_TAG_OR_CODE = re.compile(f"{_CODE}|(?P<opens>{_OPENS})|(?P<closes>{_CLOSES})", re.DOTALL)
_CLOSING_TAG = re.compile(_CLOSES)
_IN_A_SENTENCE = re.compile(r"[ \"'(][\"'),.]* ?[a-z]|[\"'(][\"')]")
"""For the character before a tag, followed by those after it."""

_CALL_OPENINGS = (
    r"<(?:\w+:)?(?:tool_calls?|function_calls?|tool_use|tools)>\s*(?:[{\[<]|[\w.-]+\s*[<({])",
    r"\[TOOL_(?:CALLS|REQUEST)\]\s*(?:[{\[]|[\w.-]+\s*[{\[])",
    r"<function(?:=| name=)[\"\w]",
    r"<invoke name=\"",
    r"<\|(?:python_tag|tool_calls?(?:_section)?(?:_begin|_start)?)\|?>\s*[{\[<\w]",
    r"<\uff5c(?:tool▁calls?▁begin|DSML)\uff5c",
    r"(?:<\|channel\|>commentary |assistant )?to=functions\.\w",
)
_CALL_OR_CODE = re.compile(f"{_CODE}|(?P<call>{'|'.join(_CALL_OPENINGS)})", re.DOTALL)
_CALL_HINT = re.compile(r"<|\[TOOL_|to=functions")
_ONE_FENCE = re.compile(r"```(\w*)\s*((?:(?!```).)*)```", re.DOTALL)
_JSON_LINE = re.compile(r"^(?:\{|\[\s*\{)", re.MULTILINE)
_NAME_KEYS = {"name", "tool", "tool_name", "function"}
_ARGUMENT_KEYS = {"arguments", "parameters", "args", "input"}


def judged(reply: Reply, finishes: Mapping[str, Finish]) -> Reply:
    """Settle the `finish`, `reason` and `text` of a reply whose `reason` is the provider's word."""
    word = reply.reason
    finish = finishes.get(word.partition(":")[0].strip().lower())
    text = without_thinking(reply.text)
    if "malformed_function_call" in word.lower():  # Gemini puts it behind other words
        return no_answer(reply, f"the tool call was malformed ({word})")
    if finish is None:
        return no_answer(reply, f"the reply ended for an unknown reason ({word:.80})", text)
    if finish == "no_answer":
        return no_answer(reply, f"the reply ended before it was finished ({word:.80})", text)
    if finish != "complete":
        return replace(reply, text=text, finish=finish)
    if not reply.calls:
        if not text.strip():
            has_thought = reply.text.strip() or any(map(_has_thinking, reply.items))
            return no_answer(
                reply, f"the reply {'held only thinking' if has_thought else 'was empty'}"
            )
        if is_written_call(text):
            return no_answer(reply, "the reply wrote a tool call as text, so no call was made")
    return replace(reply, text=text, reason="")


def no_answer(reply: Reply, reason: str, text: str = "") -> Reply:
    """Drop the turn: providers reject one that is empty, or whose calls have no results."""
    return Reply(text, finish="no_answer", reason=reason, report=reply.report)


def without_thinking(text: str) -> str:
    """Remove thinking that is marked by tags. A tag that is only quoted stays."""
    if not _ANY_TAG.search(text):
        return text
    kept: list[str] = []
    start = position = 0
    while tag := _TAG_OR_CODE.search(text, position):
        position = tag.end()
        if not tag.lastgroup or _is_mentioned(text, tag):
            continue
        if tag.lastgroup == "closes":  # the chat template wrote the opening tag
            kept.clear()
        else:
            kept.append(text[start : tag.start()])
            closing = _CLOSING_TAG.search(text, position)
            position = closing.end() if closing else len(text)
        start = position
    return "".join([*kept, text[start:]]).strip()


def is_written_call(text: str) -> bool:
    """Whether the text tries to call a tool, and does not just quote a call."""
    text = text.strip()
    if fence := _ONE_FENCE.fullmatch(text):
        if fence[1] in ("tool_code", "tool_call"):
            return True
        text = fence[2].strip()
    ends_as_a_call = text.endswith(("}", "]", ">"))
    for found in _CALL_OR_CODE.finditer(text) if _CALL_HINT.search(text) else ():
        starts_a_line = text[found.start() - 1 : found.start()] in ("", "\n")
        if found.lastgroup and (starts_a_line or ends_as_a_call):
            return True
    if ends_as_a_call and (first := _JSON_LINE.search(text)):
        return any(
            _is_call(as_json(each)) for each in (text[first.start() :], text.splitlines()[-1])
        )
    return False


def _is_mentioned(text: str, tag: re.Match[str]) -> bool:
    before, after = text[tag.start() - 1 : tag.start()], text[tag.end() : tag.end() + 4]
    if not text[: tag.start()].strip():
        return False
    if before == " " and tag.lastgroup == "opens" and not _CLOSING_TAG.search(text, tag.end()):
        return True
    is_set_off = not after[:1].isalnum()
    return bool(is_set_off and _IN_A_SENTENCE.match(before + after))


def _is_call(value: Any) -> bool:
    if isinstance(value, list) and value:
        value = value[0]
    if not isinstance(value, dict):
        return False
    keys = value.keys() - {"type", "id"}
    if len(keys) == 1 and keys <= {"tool_calls", "tool_call", "function_call", "function"}:
        return _is_call(value[keys.pop()])
    return len(keys) == 2 and bool(keys & _NAME_KEYS and keys & _ARGUMENT_KEYS)


def _has_thinking(item: Mapping[str, Any]) -> bool:
    content = item.get("content")
    parts = [item, *(content if isinstance(content, list) else ())]
    kinds = ("reasoning", "thinking", "redacted_thinking")
    has_part = any(isinstance(part, dict) and part.get("type") in kinds for part in parts)
    return has_part or any(value for key, value in item.items() if key.startswith("reasoning"))
