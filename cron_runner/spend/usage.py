"""Reads what a model's reply says of its own cost, whole or streamed, in each of the three APIs."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from cron_runner.spend.amounts import TOO_MANY_TOKENS
from cron_runner.spend.json_values import amount_at, look_up
from cron_runner.spend.surcharges import modes_in
from cron_runner.spend.tokens import Modes, Usage

ApiName = Literal["chat", "responses", "messages"]

_OTHER_FEES = {
    "prompt_tokens_details.audio_tokens": "audio",
    "completion_tokens_details.audio_tokens": "audio",
    "completion_tokens_details.image_tokens": "image output",
    "server_tool_use.code_execution_requests": "code execution",
    "num_sources_used": "search sources",
    "num_server_side_tools_used": "the provider's own tools",
}
_PAID_ITEMS = ("file_search_call", "code_interpreter_call", "image_generation_call")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "message_delta")


class Report(Struct, frozen=True):
    """What a reply says of its cost."""

    usage: Usage | None = None
    """None for counts that are missing or make no sense."""
    modes: Modes = {}
    web_searches: int = 0
    other_fees: tuple[str, ...] = ()
    """What else was billed, in words. None of it has a known price."""
    billed_usd: Decimal | None = None


def read_report(api: ApiName, reply: Any) -> Report:
    usage = look_up(reply, "usage")
    if api == "messages":
        counts, modes = _messages_counts(usage), modes_in(usage)
        modes.pop("service_tier", None)  # Anthropic's priority is capacity bought in advance
    else:
        counts, modes = _openai_counts(api, usage), modes_in(reply)
    kinds = _types(look_up(reply, "output"))
    searches = int(amount_at(usage, "server_tool_use.web_search_requests") or 0)
    return Report(
        counts,
        modes,
        searches or kinds.count("web_search_call"),
        tuple(dict.fromkeys(_other_fees(usage, kinds))),
        _billed(usage),
    )


class StreamedReport:
    """Gathers a report from the decoded events of a stream."""

    def __init__(self, api: ApiName) -> None:
        self._api = api
        self._reply: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._has_ended = False
        self._has_final_usage = False

    def add(self, event: Any) -> None:
        if not isinstance(event, dict):
            return
        kind, choices = event.get("type"), event.get("choices")
        choice = choices[0] if choices and isinstance(choices, list) else None
        if kind in _LAST_EVENTS or (isinstance(choice, dict) and choice.get("finish_reason")):
            self._has_ended = True
        fields = _set_fields(event.get("response") or event.get("message") or event)
        self._reply |= fields
        if usage := _set_fields(fields.get("usage")):
            self._usage |= usage
            self._has_final_usage = self._has_ended

    def fields(self) -> dict[str, Any]:
        """Return the fields that `read_report` would need of the whole reply."""
        return self._reply | {"usage": self._usage if self._has_final_usage else None}

    def report(self) -> Report:
        """The report so far. It has no counts before the last ones, since those run behind."""
        report = read_report(self._api, self._reply | {"usage": self._usage})
        return report if self._has_final_usage else replace(report, usage=None, billed_usd=None)


def _openai_counts(api: ApiName, usage: Any) -> Usage | None:
    names = ("prompt", "completion") if api == "chat" else ("input", "output")
    prompt, output, total = (look_up(usage, f"{name}_tokens") for name in (*names, "total"))
    if type(prompt) is int and type(total) is int and type(output or 0) is int:
        output = max(output or 0, total - prompt)  # Gemini and xAI count thinking only here
    details = look_up(usage, f"{names[0]}_tokens_details")
    read = look_up(details, "cached_tokens") or look_up(usage, "prompt_cache_hit_tokens")
    return _checked(prompt, output, read or 0, look_up(details, "cache_write_tokens") or 0)


def _messages_counts(usage: Any) -> Usage | None:
    names = "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"
    inputs = [look_up(usage, name) or 0 for name in names]  # the first leaves out the others
    if not all(map(_is_count, inputs)):
        return None
    for_an_hour = look_up(usage, "cache_creation.ephemeral_1h_input_tokens") or 0
    return _checked(sum(inputs), look_up(usage, "output_tokens"), *inputs[1:], for_an_hour)


def _checked(*counts: Any) -> Usage | None:
    if not all(map(_is_count, counts)):
        return None
    usage = Usage(*counts)
    cached = usage.cache_read_tokens + usage.cache_write_tokens
    if not usage.input_tokens or cached > usage.input_tokens:
        return None
    return usage if usage.cache_write_1h_tokens <= usage.cache_write_tokens else None


def _other_fees(usage: Any, output_kinds: list[Any]) -> Iterator[str]:
    yield from (name for path, name in _OTHER_FEES.items() if amount_at(usage, path))
    yield from (f"`{kind}`" for kind in _PAID_ITEMS if kind in output_kinds)
    if any(kind != "message" for kind in _types(look_up(usage, "iterations"))):
        yield "compaction or another model's work"


def _billed(usage: Any) -> Decimal | None:
    """xAI's or OpenRouter's own figure. With a user's own provider key, `cost` is only a fee."""
    if ticks := amount_at(usage, "cost_in_usd_ticks"):
        return ticks.scaleb(-10).normalize()
    cost = amount_at(usage, "cost")
    if cost is None or not look_up(usage, "is_byok"):
        return cost
    upstream = amount_at(usage, "cost_details.upstream_inference_cost")
    return cost + upstream if upstream else None


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < TOO_MANY_TOKENS


def _types(items: Any) -> list[Any]:
    return [look_up(item, "type") for item in items] if isinstance(items, list) else []


def _set_fields(fields: Any) -> dict[str, Any]:
    if not isinstance(fields, dict):
        return {}
    return {key: value for key, value in fields.items() if value is not None}
