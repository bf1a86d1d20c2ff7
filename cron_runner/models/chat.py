"""The Chat Completions API, which most providers and local servers speak."""

import secrets
from collections.abc import Sequence
from decimal import Decimal

from cron_runner.config.model import Model
from cron_runner.models.turns import (
    Item,
    Reply,
    Request,
    Result,
    ToolSpec,
    bearer,
    function_request,
    parse_usage,
)
from cron_runner.spend.prices import amount_at, look_up
from cron_runner.spend.tokens import Usage

headers = bearer


def url(model: Model) -> str:
    return model.url_of("chat/completions")


def tool(spec: ToolSpec) -> Item:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.schema}
    return {"type": "function", "function": function}


def results(results: Sequence[Result]) -> list[Item]:
    return [
        {"role": "tool", "tool_call_id": one.request_id, "content": one.text} for one in results
    ]


def body(model: Model, system: str, history: Sequence[object], cap: int) -> Item:
    # OpenAI rejects the old name. Others ignore the new one, which would void the hold.
    is_openai = model.provider == "openai" or ".azure.com/" in model.base_url
    fields: Item = {"max_completion_tokens" if is_openai else "max_tokens": cap}
    if model.provider == "openrouter" and model.name.startswith("anthropic/"):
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
        cut_off=finish if finish in ("length", "content_filter", "error") else None,
        usage=_usage(body.get("usage") or {}),
        billed_usd=_billed(body.get("usage") or {}),
    )


def _request(call: Item) -> Request:
    call["id"] = call.get("id") or f"call_{secrets.token_hex(8)}"  # Gemini may send none
    return function_request(call["id"], call["function"])


def _usage(usage: Item) -> Usage | None:
    prompt, completion = usage.get("prompt_tokens"), usage.get("completion_tokens")
    if isinstance(prompt, int) and isinstance(usage.get("total_tokens"), int):
        completion = max(completion or 0, usage["total_tokens"] - prompt)  # Gemini's thinking
    read = look_up(usage, "prompt_tokens_details.cached_tokens")
    written = look_up(usage, "prompt_tokens_details.cache_write_tokens")
    return parse_usage(prompt, completion, read or usage.get("prompt_cache_hit_tokens"), written)


def _billed(usage: Item) -> Decimal | None:
    """OpenRouter's own figure. With the user's own provider key, `cost` is only its fee."""
    cost = amount_at(usage, "cost")
    if cost is None or not usage.get("is_byok"):
        return cost
    upstream = amount_at(usage, "cost_details.upstream_inference_cost")
    return cost + upstream if upstream else None
