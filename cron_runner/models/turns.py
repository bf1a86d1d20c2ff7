"""What passes between a model and the loop, whatever the API."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from msgspec import Struct, field

from cron_runner.config.resolve.model import Model
from cron_runner.spend.calls import Outcome
from cron_runner.spend.tokens import Usage
from cron_runner.spend.usage import ApiName, Report

Item = dict[str, Any]
"""A message, or a part of one, in an API's own form."""


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    schema: dict[str, Any]


class ToolCall(Struct, frozen=True):
    """A tool call as the model asked for it."""

    id: str
    name: str
    arguments: dict[str, Any] | None
    """None where the model sent something other than a JSON object."""


class ToolOutput(Struct, frozen=True):
    """What the model is told of a call."""

    call_id: str
    outcome: Outcome
    text: str


Finish = Literal["complete", "cut_off", "too_long", "no_answer", "blocked"]
"""A reply is whole; ran into the cap; ran into the window; is worth asking again; or is final."""


class Reply(Struct, frozen=True):
    text: str = ""
    """The answer alone, or what the model says beside its calls. Never its thinking."""
    calls: Sequence[ToolCall] = ()
    items: Sequence[Item] = ()
    """The turn as it came. Sent back unchanged, it keeps its reasoning and signatures."""
    finish: Finish = "complete"
    reason: str = ""
    """Why it is not complete, in the provider's word or in ours."""
    report: Report = field(default_factory=Report)

    @property
    def usage(self) -> Usage | None:
        return self.report.usage


OnProgress = Callable[[str, int], None]
"""Is told whether a streaming reply is "thinking" or "writing", and how many characters."""


@dataclass
class ModelError(Exception):
    """A request that got no reply."""

    reason: str
    may_be_billed: bool = False
    is_final: bool = False
    retry_after: float = 0
    is_too_long: bool = False
    """The request does not fit the model's window."""
    window: int | None = None
    """The window's size in tokens, if the error gives it."""
    max_cap: int | None = None
    """The cap on output to ask for, if the error says that ours is too high for the model."""
    is_about_the_request: bool = False
    """The provider rejects what was asked, so another task may pass."""
    rejects_history: bool = False
    """The provider will not take the conversation's earlier turns, such as their signatures."""


class Outgoing(Struct, frozen=True):
    """Another program's request, in its own API."""

    api: ApiName
    body: bytes
    headers: Mapping[str, str] = {}
    is_beta: bool = False


class Sink(Protocol):
    """Where a reply is passed on to."""

    async def start(self, status: int, headers: Mapping[str, str]) -> None: ...

    async def write(self, chunk: bytes, *, is_last: bool = False) -> None: ...


class Api(Protocol):
    """What each API's module provides."""

    def url(self, model: Model) -> str: ...

    def headers(self, api_key: str | None) -> dict[str, str]: ...

    def tool(self, spec: ToolSpec) -> Item: ...

    def results(self, results: Sequence[ToolOutput]) -> list[Item]: ...

    def cap_field(self, model: Model) -> str: ...

    def body(self, model: Model, system: str, history: Sequence[object], cap: int) -> Item: ...

    def reply(self, body: Item) -> Reply: ...


def bearer(api_key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {api_key}"} if api_key else {}
