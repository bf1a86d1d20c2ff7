"""The Chat Completions API, which most providers and local servers speak."""

import secrets
from collections.abc import Sequence

from cron_runner.config.resolve.model import Model
from cron_runner.config.resolve.providers import is_asked_to_cache
from cron_runner.models.turns import (
    Item,
    Reply,
    ToolCall,
    ToolOutput,
    ToolSpec,
    bearer,
    function_call,
)
from cron_runner.spend.usage import read_report

headers = bearer


def url(model: Model) -> str:
    return model.url_of("chat/completions")


def tool(spec: ToolSpec) -> Item:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.schema}
    return {"type": "function", "function": function}


def results(results: Sequence[ToolOutput]) -> list[Item]:
    return [{"role": "tool", "tool_call_id": one.call_id, "content": one.text} for one in results]


def cap_field(model: Model) -> str:
    # OpenAI rejects the old name. Others ignore the new one, which would void the hold.
    is_openai = model.provider == "openai" or ".azure.com/" in model.base_url
    return "max_completion_tokens" if is_openai else "max_tokens"


def body(model: Model, system: str, history: Sequence[object], cap: int) -> Item:
    fields: Item = {cap_field(model): cap}
    if is_asked_to_cache(model.provider, model.name, model.api):
        fields["cache_control"] = {"type": "ephemeral"}
    return fields | {"messages": [{"role": "system", "content": system}, *history]}


def reply(body: Item) -> Reply:
    choice = body["choices"][0]
    message, finish = choice["message"], choice.get("finish_reason")
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content)
    return Reply(
        str(content),
        [_request(call) for call in message.get("tool_calls") or ()],
        [message],
        finish="cut_off" if finish in ("length", "content_filter", "error") else "complete",
        reason=str(finish),
        report=read_report("chat", body),
    )


def _request(call: Item) -> ToolCall:
    call["id"] = call.get("id") or f"call_{secrets.token_hex(8)}"  # Gemini may send none
    return function_call(call["id"], call["function"])
