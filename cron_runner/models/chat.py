"""The Chat Completions API, which most providers and local servers speak."""

from collections.abc import Sequence
from typing import Any

from cron_runner.config.resolve.model import Model
from cron_runner.config.resolve.providers import is_asked_to_cache
from cron_runner.models.answers import judged
from cron_runner.models.calls import Calls, repair_arguments
from cron_runner.models.turns import Finish, Item, Reply, ToolOutput, ToolSpec, bearer
from cron_runner.spend.usage import read_report

_FINISHES: dict[str, Finish] = {
    "": "complete",  # some servers give none; a stream with none has ended early
    **dict.fromkeys(("stop", "tool_calls", "tool_call", "function_call", "tool_use"), "complete"),
    **dict.fromkeys(("eos", "eos_token", "end_turn", "stop_sequence"), "complete"),
    **dict.fromkeys(("length", "max_tokens"), "cut_off"),
    **dict.fromkeys(("model_length", "model_context_window_exceeded"), "too_long"),
    **dict.fromkeys(("content_filter", "refusal", "safety", "recitation", "sensitive"), "blocked"),
    **dict.fromkeys(("prohibited_content", "blocklist", "spii", "guardrail_intervened"), "blocked"),
    **dict.fromkeys(("error", "abort", "aborted", "network_error"), "no_answer"),
    **dict.fromkeys(("insufficient_system_resource", "schema_enforcement_failed"), "no_answer"),
}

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
    choice = body["choices"][0] if body["choices"] else {}
    message: Item = {"role": "assistant"} | (choice.get("message") or {})
    text, reason = _text(message.get("content")), str(choice.get("finish_reason") or "")
    # OpenRouter reports some of a route's failures as `stop`.
    native = str(choice.get("native_finish_reason") or "")
    if native.lower() == "malformed_function_call":
        reason = native
    if refusal := message.get("refusal"):
        text, reason = text or str(refusal), "refusal"
    calls = Calls()
    if kept := [each for each in message.pop("tool_calls", None) or () if _add(calls, each)]:
        message["tool_calls"] = kept
    elif reason == "tool_calls":
        reason = "error: it names tool calls, and has none"
    report = read_report("chat", body)
    return judged(Reply(text, calls.found, [message], reason=reason, report=report), _FINISHES)


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return str(content or "")
    parts = [part for part in content if part.get("type", "text") in ("text", "output_text")]
    return "".join(part.get("text") or "" for part in parts if not part.get("thought"))


def _add(calls: Calls, call: Item) -> bool:
    function = call["function"]
    return calls.add(call, "id", function.get("name"), repair_arguments(function))
