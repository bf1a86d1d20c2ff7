"""The budgets over a run, as they stand at each charge.

Their totals are in the store, and reading them is most of the work of a charge. But all that can
change them is in the log. So while this run alone has written to the log and to a store that no
other host shares, the last totals and its own spend since are exact, and nothing need be read.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from decimal import Decimal

from msgspec.structs import replace

from cron_runner.log.writer import Log
from cron_runner.result import StopRun
from cron_runner.spend.budgets import Budget, BudgetStatus
from cron_runner.spend.terms import Terms
from cron_runner.store import pauses
from cron_runner.store.charges import Charges
from cron_runner.store.engine import StoreError
from cron_runner.store.items import CurrentItem, is_taken_over
from cron_runner.store.replay import Replay

MAX_UNREPLAYED_BYTES = 2**18
"""Whoever next locks the store must replay them first."""


class RunBudgets:
    def __init__(
        self, job: str, budgets: Sequence[Budget], charges: Charges, replay: Replay, log: Log
    ) -> None:
        self._job = job
        self._budgets = budgets
        self._charges = charges
        self._store = charges.store
        self._replay = replay
        self._log = log
        self._statuses: list[BudgetStatus] = []
        self._store_version: object = None
        self._log_position: tuple[str, int] | None = None
        self._logged_bytes = 0

    def over(self, terms: Terms) -> list[Budget]:
        return [budget for budget in self._budgets if budget.covers(terms)]

    @contextmanager
    def locked(self) -> Iterator[tuple[datetime, list[BudgetStatus]]]:
        """Keep other runs from charging. Yield the time, and the budgets as they then stand.

        Raises `StopRun` if the run may no longer spend.
        """
        if self._store_version is not None:
            with self._store.transaction():
                if self._is_up_to_date(now := datetime.now(UTC)):
                    yield now, self._statuses
                    return
        with self._replay.transaction():
            self._read(now := datetime.now(UTC))
            yield now, self._statuses

    def statuses(self) -> list[BudgetStatus]:
        """Return the budgets as they stand, with no lock. Another run may spend at once."""
        now = datetime.now(UTC)
        if not self._budgets or self._is_up_to_date(now):
            return self._statuses
        self._replay.catch_up()
        return [self._charges.standing(budget, now) for budget in self._budgets]

    def add(self, cost: Decimal, terms: Terms, charged_at: datetime) -> None:
        """Count a charge or a settlement that this run has logged."""
        for index, status in enumerate(self._statuses):
            if status.budget.covers(terms) and status.is_for(charged_at):
                spent = status.spent + status.budget.share(cost, terms)
                self._statuses[index] = replace(status, spent=spent)

    def count_for(self, item: CurrentItem | None) -> None:
        """Say which item the charges are for, from now on."""
        self._charges.item, self._store_version = item, None

    def share_with_other_hosts(self) -> None:
        """Put what was logged into a shared store. On this host, the log itself tells them."""
        if self._store_version is None:
            self.update_store()

    def update_store(self) -> None:
        with suppress(StoreError):  # the log has it, so whoever next uses the store adds it
            self._replay.follow()

    def held_by_others(self, budget: Budget) -> Decimal:
        return self._charges.held_by_others(budget, datetime.now(UTC))

    def _read(self, now: datetime) -> None:
        self._store_version = None
        if self._store.has_lost_lock:
            raise StopRun(
                "interrupted", "the store's connection dropped, and another run took over"
            )
        if self._charges.item and is_taken_over(self._store, self._charges.item):
            raise StopRun("interrupted", "another host's run has taken the batch over")
        if reason := pauses.why_paused(self._store, self._job):
            raise StopRun("interrupted", f"paused: {reason}")
        self._statuses = [self._charges.standing(each, now, save=True) for each in self._budgets]
        self._log_position = self._replay.files.caught_up_at
        self._logged_bytes = self._log.bytes_written
        self._store_version = self._store.version()

    def _is_up_to_date(self, now: datetime) -> bool:
        own_bytes = self._log.bytes_written - self._logged_bytes
        if self._store_version is None or not self._log_position:
            return False
        name, offset = self._log_position
        return (
            own_bytes <= MAX_UNREPLAYED_BYTES
            and self._replay.files.ends_at(name, offset + own_bytes, now)
            and self._store.version() == self._store_version
            and all(status.is_for(now) for status in self._statuses)
        )
