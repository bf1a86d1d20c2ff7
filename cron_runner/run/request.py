"""What the caller asks of a run."""

from dataclasses import dataclass, field
from datetime import timedelta

from cron_runner.config.overrides import Overrides
from cron_runner.gateway.approvals import Approver
from cron_runner.log.events import Listener, Trigger
from cron_runner.store.runs import RunState


@dataclass(frozen=True)
class RunRequest:
    listener: Listener
    trigger: Trigger = "manual"
    overrides: Overrides = field(default_factory=Overrides)
    continues: RunState | None = None
    approver: Approver | None = None
    queued: timedelta = timedelta()
    """How long the daemon kept it waiting behind other runs."""
    timer_key: str | None = None
    """The `Job.timer_key` for which the waking timer was made."""

    @property
    def is_scheduled(self) -> bool:
        return self.trigger != "manual"
