"""Bounds the input tokens of another program's request, which we have no tokenizer for.

No token is shorter than a byte, so a request's size is a bound, about four times too high. Where
that does not fit, the provider's count of an earlier request gives a closer one: that count, and a
token for each byte in the parts that are new.
"""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from cron_runner.spend.json_values import as_json, look_up
from cron_runner.spend.surcharges import inline_images

_REMEMBERED = 6
_MAX_REMEMBERED_BYTES = 4 * 2**20
_HIDDEN_TOKENS = 1000
"""For what a provider adds: a chat template, or Anthropic's prompt on the use of tools."""
_BUILT_IN_TOOL_TOKENS = 2000
"""For a tool that is only named, such as `text_editor`, and that the provider describes."""
_DESCRIBING_FIELDS = ("input_schema", "parameters", "function", "description")
_PROMPTED_FIELDS = {"tools", "tool_choice"}
# An image is scaled down, and billed by its area. These are above each maker's highest count.
_CLAUDE_IMAGE_TOKENS = 8_000
_IMAGE_TOKENS = 50_000
# With these, the provider leaves some of the request uncounted, which a later one can bring in.
_UNCOUNTED = (b'"defer_loading":true', b'"clear_tool_uses', b'"truncation":"auto"')


def most_input_tokens(request: Mapping[str, Any], size: int) -> int:
    """Return the bound that a request's `size` in bytes gives."""
    return size + _beyond_size(request) + _HIDDEN_TOKENS


class InputSizes:
    """The latest requests of a run, each with the provider's count of its input."""

    def __init__(self) -> None:
        self._counted: deque[tuple[bytes, int]] = deque(maxlen=_REMEMBERED)

    def note(self, body: bytes, input_tokens: int) -> None:
        if len(body) <= _MAX_REMEMBERED_BYTES:
            self._counted.append((body, input_tokens))

    def most_tokens(self, request: Mapping[str, Any]) -> int | None:
        """Return the closest bound that an earlier request gives, if any gives one."""
        parts, bounds = Counter(_parts(request)), []
        for body, input_tokens in self._counted:
            earlier = as_json(body)
            settings = "model", "context_management", "thinking.type", "reasoning"
            is_alike = all(look_up(earlier, key) == look_up(request, key) for key in settings)
            if is_alike and not any(mark in body for mark in _UNCOUNTED):
                new = (parts - Counter(_parts(earlier))).elements()
                bounds.append(input_tokens + sum(_tokens_in(part, request) for part in new))
        return min(bounds, default=None)


def _parts(request: Mapping[str, Any]) -> Iterator[bytes]:
    """Yield each tool, message and other field, as a request that has nothing else."""
    for key, value in request.items():
        for part in [[item] for item in value] if isinstance(value, list) else [value]:
            yield msgspec.json.encode({key: part})


def _tokens_in(part: bytes, request: Mapping[str, Any]) -> int:
    fields = msgspec.json.decode(part)
    hidden = _HIDDEN_TOKENS if fields.keys() & _PROMPTED_FIELDS else 0
    return len(part) + _beyond_size(fields | {"model": request["model"]}) + hidden


def _beyond_size(request: Mapping[str, Any]) -> int:
    """Return the tokens to add for the parts that are not billed by their text."""
    is_claude, tokens = "claude" in str(request.get("model")).lower(), 0
    for encoded in inline_images(request):
        tokens += (_CLAUDE_IMAGE_TOKENS if is_claude else _IMAGE_TOKENS) - len(encoded)
    tools = request.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        if isinstance(tool, dict) and tool.keys().isdisjoint(_DESCRIBING_FIELDS):
            tokens += _BUILT_IN_TOOL_TOKENS
    return tokens
