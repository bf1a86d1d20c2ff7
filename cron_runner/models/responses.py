"""OpenAI's Responses API, used without stored state. It caches prompts by itself."""

from collections.abc import Sequence

from cron_runner.config.resolve.model import Model
from cron_runner.models.turns import Item, Reply, ToolOutput, ToolSpec, bearer, function_call
from cron_runner.spend.prices import look_up
from cron_runner.spend.usage import read_report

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
    output = body["output"]
    parts = [part for item in output if item["type"] == "message" for part in item["content"]]
    is_cut_off = body.get("status") == "incomplete"
    return Reply(
        "".join(part.get("text", "") for part in parts),
        [
            function_call(item["call_id"], item)
            for item in output
            if item["type"] == "function_call"
        ],
        output,
        finish="cut_off" if is_cut_off else "complete",
        reason=str(look_up(body, "incomplete_details.reason")),
        report=read_report("responses", body),
    )
