"""The request that grows turn by turn.

The system prompt and the tools stay fixed, and the history is only ever added to. That keeps each
provider's cache warm and its signed reasoning valid.
"""

from collections.abc import Mapping, Sequence

import msgspec

from cron_runner.config.resolve.model import Model
from cron_runner.models import chat, messages, responses
from cron_runner.models.schemas import adapt
from cron_runner.models.turns import Api, Item, Reply, ToolOutput, ToolSpec

APIS: dict[str, Api] = {"chat": chat, "responses": responses, "messages": messages}

_MAX_TOOLS = {("openai", "chat"): 128, ("deepseek", "chat"): 128}


def definition(model: Model, spec: ToolSpec) -> Item:
    adapted = ToolSpec(spec.name, spec.description, adapt(spec.schema, model.provider))
    return APIS[model.api].tool(adapted)


def too_many_tools(model: Model, count: int) -> str | None:
    most = _MAX_TOOLS.get((model.provider, model.api), count)
    remedy = "narrow them with `tools.include`"
    return f"{model.label} takes {most} tools, and has {count}; {remedy}" if count > most else None


class Conversation:
    def __init__(self, model: Model, system: str, tools: Sequence[ToolSpec]) -> None:
        self._model = model
        self._api = APIS[model.api]
        self._system = system
        self._history: list[msgspec.Raw] = []
        """Each item is encoded once, however many requests carry it."""
        definitions = _encoded([definition(model, each) for each in tools])
        self._fixed = {"model": model.name, **({"tools": definitions} if tools else {})}
        self._counted_tokens = 0
        self._counted_bytes = 0

    def add_prompt(self, text: str) -> None:
        self._history.append(_encoded({"role": "user", "content": text}))

    def add_outputs(self, results: Sequence[ToolOutput]) -> None:
        self._history += map(_encoded, self._api.results(results) if results else [])

    def add_reply(self, reply: Reply, request_bytes: int = 0) -> None:
        self._history += map(_encoded, reply.items)
        if reply.usage:
            self._counted_tokens = reply.usage.input_tokens + reply.usage.output_tokens
            self._counted_bytes = request_bytes

    def body(self, cap: int, overrides: Mapping[str, object] | None = None) -> bytes:
        fields = self._api.body(self._model, self._system, self._history, cap)
        return msgspec.json.encode(
            self._fixed | fields | {**self._model.params, **(overrides or {})}
        )

    def most_input_tokens(self, request_bytes: int) -> int:
        """The provider's last count, and a token for each byte added since: none is shorter."""
        return self._counted_tokens + max(request_bytes - self._counted_bytes, 0)


def _encoded(value: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))
