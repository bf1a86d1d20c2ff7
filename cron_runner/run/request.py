"""What the caller asks of a run."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Literal, Protocol

from cron_runner.config.overrides import Overrides
from cron_runner.store.runs import RunState

if TYPE_CHECKING:
    from cron_runner.agents.transcript import Past
    from cron_runner.log.writer import Listener

Trigger = Literal["manual", "timer", "serve"]
Approval = Literal["once", "run", "no"]


class Person(Protocol):
    async def ask(self, question: str) -> Approval: ...


@dataclass(frozen=True)
class Order:
    listener: "Listener"
    trigger: Trigger = "manual"
    overrides: Overrides = field(default_factory=Overrides)
    previous: RunState | None = None
    """The run to continue."""
    past: "Past | None" = None
    """What that run, and those before it, did."""
    person: Person | None = None
    queued: timedelta = timedelta()
    timer_key: str | None = None
    """The `Job.timer_key` for which the waking timer was made."""

    @property
    def is_scheduled(self) -> bool:
        return self.trigger != "manual"
