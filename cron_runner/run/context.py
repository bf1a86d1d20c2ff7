"""What the parts of a run that is under way all need."""

from dataclasses import dataclass

from cron_runner.agents.folder import RunFolder
from cron_runner.config.plan import Plan
from cron_runner.gateway.meter import Meter
from cron_runner.run.request import Order
from cron_runner.run.run import Record


@dataclass(frozen=True)
class Run:
    record: Record
    order: Order
    plan: Plan
    folder: RunFolder
    meter: Meter
