"""OpenAI's Responses API, used without stored state. It caches prompts by itself."""

from collections.abc import Sequence

from msgspec.structs import replace

from cron_runner.config.resolve.model import Model
from cron_runner.models.answers import judged
from cron_runner.models.calls import Calls, repair_arguments
from cron_runner.models.turns import Finish, Item, Reply, ToolOutput, ToolSpec, bearer
from cron_runner.spend.json_values import look_up
from cron_runner.spend.usage import read_report

_FINISHES: dict[str, Finish] = {  # by the reason for being incomplete, else by the status
    "": "complete",  # some servers give none
    "completed": "complete",
    "max_output_tokens": "cut_off",
    "max_tokens": "cut_off",
    "content_filter": "blocked",
    "refusal": "blocked",
    **dict.fromkeys(("incomplete", "failed", "cancelled", "in_progress", "queued"), "no_answer"),
}

headers = bearer


def url(model: Model) -> str:
    return model.url_of("responses")


def tool(spec: ToolSpec) -> Item:
    # Strict mode would make every optional argument a required one.
    described = {"name": spec.name, "description": spec.description, "parameters": spec.schema}
    return {"type": "function", "strict": False, **described}


def results(results: Sequence[ToolOutput]) -> list[Item]:
    return [
        {"type": "function_call_output", "call_id": one.call_id, "output": one.text}
        for one in results
    ]


def cap_field(model: Model) -> str:
    return "max_output_tokens"


def body(model: Model, system: str, history: Sequence[object], cap: int) -> Item:
    return {
        cap_field(model): cap,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "instructions": system,
        "input": history,
    }


def reply(body: Item) -> Reply:
    calls = Calls()
    output = [item for item in body["output"] or () if _is_kept(item, calls)]
    messages = [item for item in output if item["type"] == "message"]
    final = _said([each for each in messages if each.get("phase") != "commentary"], "text")
    commentary = _said([each for each in messages if each.get("phase") == "commentary"], "text")
    reason = str(look_up(body, "incomplete_details.reason") or body.get("status") or "")
    if refusal := _said(messages, "refusal"):
        final, reason = final or refusal, "refusal"
    text = (final or commentary) if calls.found else final
    report = read_report("responses", body)
    turn = judged(Reply(text, calls.found, output, reason=reason, report=report), _FINISHES)
    if commentary.strip() and not text.strip() and not calls.found and reason == "completed":
        return replace(turn, items=output, reason="the reply held only commentary")
    return turn


def _said(messages: Sequence[Item], key: str) -> str:
    texts = (
        "".join(
            part.get(key) or ""
            for part in message.get("content") or ()
            if part.get("type") != "reasoning_text"
        )
        for message in messages
    )
    return "\n\n".join(filter(None, texts))


def _is_kept(item: Item, calls: Calls) -> bool:
    if item["type"] != "function_call":
        return True
    return calls.add(item, "call_id", item.get("name"), repair_arguments(item))
