"""The request that grows turn by turn.

The system prompt and the tools stay fixed, and what a model has seen is never changed. That keeps
each provider's cache warm and its signed reasoning valid. To shorten a conversation, or to change
its tools or its model, start a new one.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from cron_runner.config.resolve.model import Model
from cron_runner.models import chat, messages, responses
from cron_runner.models.schemas import adapt
from cron_runner.models.turns import Api, Item, Reply, ToolOutput, ToolSpec
from cron_runner.models.window import BYTES_PER_TOKEN

APIS: dict[str, Api] = {"chat": chat, "responses": responses, "messages": messages}

_MAX_TOOLS = {("openai", "chat"): 128, ("deepseek", "chat"): 128}


def definition(model: Model, spec: ToolSpec) -> Item:
    adapted = ToolSpec(spec.name, spec.description, adapt(spec.schema, model.label))
    return APIS[model.api].tool(adapted)


def too_many_tools(model: Model, count: int) -> str | None:
    """Return an error if the provider takes fewer tools than these and the loop's own."""
    most = _MAX_TOOLS.get((model.provider, model.api))
    if most is None or count < most:
        return None
    return (
        f"{model.label} takes {most - 1} tools, and has {count}; narrow them with `tools.include`"
    )


class Conversation:
    def __init__(self, model: Model, system: str, tools: Sequence[ToolSpec]) -> None:
        self.model = model
        self.system = system
        self.replies = 0
        self._api = APIS[model.api]
        self._history: list[msgspec.Raw] = []
        """Each item is encoded once, however many requests carry it."""
        definitions = msgspec.json.encode([definition(model, each) for each in tools])
        self._fixed = {
            "model": model.name,
            **({"tools": msgspec.Raw(definitions)} if tools else {}),
        }
        self.signature = hashlib.sha256(model.label.encode() + definitions).hexdigest()[:16]
        """The same wherever the model and the tools are."""
        self.size = len(self.body(model.max_output_tokens))
        """Of the next request, in bytes."""
        self._seen_items, self._seen_size = 0, self.size
        self._counted_tokens = self._counted_size = 0

    @property
    def max_input_tokens(self) -> int:
        """The provider's last count, and a token for each byte added since: none is shorter."""
        return self._counted_tokens + self.size - self._counted_size

    @property
    def likely_input_tokens(self) -> int:
        return self._counted_tokens + (self.size - self._counted_size) // BYTES_PER_TOKEN

    @property
    def without_calls(self) -> dict[str, object]:
        """The request fields that forbid tool calls."""
        if "tools" not in self._fixed:
            return {}
        return {"tool_choice": {"type": "none"} if self.model.api == "messages" else "none"}

    def add_prompt(self, text: str) -> None:
        self._add([{"role": "user", "content": text}])

    def add_outputs(self, outputs: Sequence[ToolOutput]) -> None:
        if outputs:
            self._add(self._api.results(outputs))

    def add_reply(self, reply: Reply) -> None:
        if reply.usage:
            self._counted_tokens = reply.usage.input_tokens + reply.usage.output_tokens
            self._counted_size = self.size
        self._add(reply.items)
        self.replies += 1
        self._seen_items, self._seen_size = len(self._history), self.size

    def rewind(self) -> None:
        """Take back what was added after the last reply."""
        del self._history[self._seen_items :]
        self.size = self._seen_size

    def body(self, cap: int, overrides: Mapping[str, object] | None = None) -> bytes:
        fields = self._api.body(self.model, self.system, self._history, cap)
        return msgspec.json.encode(
            self._fixed | fields | {**self.model.params, **(overrides or {})}
        )

    def _add(self, items: Iterable[Item]) -> None:
        for encoded in map(msgspec.json.encode, items):
            self._history.append(msgspec.Raw(encoded))
            self.size += len(encoded) + 1
