"""How full each budget was when the logs last spoke of it."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal

from msgspec import Struct

from cron_runner.audit.listings import decode, sane, share_of_limit, spent_and_limit
from cron_runner.log.reader import Event, Time
from cron_runner.spend.amounts import ZERO

_ALERTS = ("budget_warning", "call_refused", "limit_passed")


class Standing(Struct):
    """One entry in the `budgets` of a `run_finished`."""

    budget: str
    spent: Decimal
    spend_limit: Decimal
    unit: str
    resets_at: Time | None = None
    as_of: str = ""
    seen_by: str = ""
    """The job whose event gave these figures."""

    @property
    def share(self) -> Decimal:
        if self.spend_limit <= 0:  # nothing is left of it
            return Decimal(1)
        return max(share_of_limit(self.spent, self.spend_limit), ZERO)

    def has_reset_by(self, timestamp: str) -> bool:
        try:
            return bool(self.resets_at and self.resets_at <= datetime.fromisoformat(timestamp))
        except (ValueError, TypeError):  # a damaged time
            return False


class Budgets:
    """Keeps the latest figures for each budget's description."""

    def __init__(self) -> None:
        self._latest: dict[str, Standing] = {}
        self._listed_at: dict[str, str] = {}
        """By job, when a run's end last listed its budgets."""

    def add(self, events: Sequence[Event]) -> None:
        for event in events:
            if event.event == "run_finished" or event.event in _ALERTS:
                for standing in _standings(event):
                    self._keep(standing, event)

    def standings(self, timestamp: str) -> list[Standing]:
        """List the budgets, fullest first, and last those that had reset by the given time.

        One that its job has since stopped listing was changed or removed, and is left out.
        """
        current = [
            each
            for each in self._latest.values()
            if each.as_of >= self._listed_at.get(each.seen_by, "")
        ]
        return sorted(current, key=lambda each: (each.has_reset_by(timestamp), -each.share))

    def _keep(self, standing: Standing, event: Event) -> None:
        if event.event == "run_finished":
            self._listed_at[event.job] = max(event.timestamp, self._listed_at.get(event.job, ""))
        known = self._latest.get(standing.budget)
        if not known or known.as_of <= event.timestamp:
            standing.spent, standing.spend_limit = sane(standing.spent), sane(standing.spend_limit)
            standing.as_of, standing.seen_by = event.timestamp, event.job
            self._latest[standing.budget] = standing


def _standings(event: Event) -> Iterator[Standing]:
    if event.event == "run_finished":
        yield from decode(event.budgets, list[Standing] | None) or []
        return
    budget, resets_at = decode(event.budget, str), decode(event.resets_at, Time)
    if budget and resets_at:  # a budget for each run or item never resets, and has no standing
        yield Standing(budget, *spent_and_limit(event), event.unit, resets_at)
