"""Anthropic's Messages API."""

import re
from collections.abc import Sequence

from cron_runner.config.resolve.model import Model
from cron_runner.models.turns import Item, Reply, ToolCall, ToolOutput, ToolSpec, parse_arguments
from cron_runner.spend.usage import read_report

_CUT_OFF = ("max_tokens", "model_context_window_exceeded", "refusal", "pause_turn")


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
    blocks, stop = body["content"], body.get("stop_reason")
    return Reply(
        "".join(block["text"] for block in blocks if block["type"] == "text"),
        [
            ToolCall(str(block["id"]), str(block["name"]), parse_arguments(block["input"]))
            for block in blocks
            if block["type"] == "tool_use"
        ],
        [{"role": "assistant", "content": blocks}] if blocks else [],
        finish="cut_off" if stop in _CUT_OFF else "complete",
        reason=str(stop),
        report=read_report("messages", body),
    )
