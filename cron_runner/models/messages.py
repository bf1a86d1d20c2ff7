"""Anthropic's Messages API."""

import re
from collections.abc import Sequence

from cron_runner.config.resolve.model import Model
from cron_runner.models.answers import judged
from cron_runner.models.calls import Calls, parse_arguments
from cron_runner.models.turns import Finish, Item, Reply, ToolOutput, ToolSpec
from cron_runner.spend.usage import read_report

_FINISHES: dict[str, Finish] = {
    "": "complete",  # some servers give none; a stream with none has ended early
    "end_turn": "complete",
    "tool_use": "complete",
    "stop_sequence": "complete",
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "too_long",
    "refusal": "blocked",
    "pause_turn": "no_answer",
    "error": "no_answer",
}


def url(model: Model) -> str:
    # Anthropic's own SDKs take a base URL without the version.
    return model.url_of(
        "messages" if re.search(r"/v\d+/*(\?|$)", model.base_url) else "v1/messages"
    )


def headers(api_key: str | None) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01", **({"x-api-key": api_key} if api_key else {})}


def tool(spec: ToolSpec) -> Item:
    return {"name": spec.name, "description": spec.description, "input_schema": spec.schema}


def results(results: Sequence[ToolOutput]) -> list[Item]:
    blocks = [
        {
            "type": "tool_result",
            "tool_use_id": one.call_id,
            "content": one.text,
            "is_error": one.outcome != "ok",
        }
        for one in results
    ]
    return [{"role": "user", "content": blocks}]


def cap_field(model: Model) -> str:
    return "max_tokens"


def body(model: Model, system: str, history: Sequence[object], cap: int) -> Item:
    # At the top level, `cache_control` follows the end of a growing conversation.
    caching = {"type": "ephemeral"}
    return {cap_field(model): cap, "cache_control": caching, "system": system, "messages": history}


def reply(body: Item) -> Reply:
    calls, reason = Calls(), str(body.get("stop_reason") or "")
    blocks = [block for block in body["content"] or () if _is_kept(block, calls)]
    if reason == "tool_use" and not calls.found:
        reason = "error: it names tool calls, and has none"
    turn = Reply(
        "".join(block["text"] for block in blocks if block["type"] == "text"),
        calls.found,
        [{"role": "assistant", "content": blocks}] if blocks else [],
        reason=reason,
        report=read_report("messages", body),
    )
    return judged(turn, _FINISHES)


def _is_kept(block: Item, calls: Calls) -> bool:
    if block["type"] == "tool_use":
        arguments = parse_arguments(block.get("input"))
        block["input"] = arguments or {}
        return calls.add(block, "id", block.get("name"), arguments)
    return block["type"] != "text" or bool(block.get("text"))  # Anthropic takes no empty text back
