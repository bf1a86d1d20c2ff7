"""Tells the operator when a run has passed a limit, or a budget is nearly spent."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Protocol

from msgspec.structs import replace

from cron_runner.log.events import LogError
from cron_runner.spend.amounts import ZERO, against, plain
from cron_runner.spend.budgets import WARNING_SHARE, Budget, BudgetStatus
from cron_runner.spend.calls import Charge
from cron_runner.spend.ledger import Account, Balance
from cron_runner.spend.terms import MODEL
from cron_runner.store.charges import Charges, forget_tallies
from cron_runner.store.engine import StoreError


class Alert(Protocol):
    def __call__(self, event: str, message: str, *, is_shared: bool = False, **fields: Any) -> None:
        """Log an event and send it as a notice. `is_shared` says that it concerns all jobs."""


class Alerts:
    def __init__(self, charges: Charges, alert: Alert) -> None:
        self.approved: dict[str, Decimal] = {}
        """By server, how far past its limit a person has let the spend go."""
        self.standings: list[BudgetStatus] = []
        """The periodic budgets that the run drew on, as `close` found them."""
        self._charges = charges
        self._alert = alert
        self._passed: set[Budget | str] = set()
        self.watched: dict[Budget, None] = {}
        self._unchecked: dict[Budget, Charge] = {}

    def watch(self, budgets: Iterable[Budget]) -> None:
        """Note budgets that the run has drawn on, to be looked at when it ends."""
        self.watched |= dict.fromkeys(budgets)

    def after_surprise(
        self, charge: Charge, account: Account, budgets: Iterable[Budget], held: Decimal
    ) -> None:
        """Check the limits after a call that cost more than its quote. What is held is no spend."""
        server = charge.call.rule.server
        if server == MODEL:
            account = replace(account, spent=account.spent - held)
        if account.limit and account.spent > max(account.limit, self.approved.get(server, ZERO)):
            spend = against(account.spent, account.limit, account.unit)
            message = f"The limit on '{server}' was passed: {spend} are spent. {_cause(charge)}"
            self._note_passed(server, message, server=server, **account.figures)
        self._unchecked |= dict.fromkeys(budgets, charge)
        if not held:  # else they are checked at the end
            self.check_budgets()

    def after_balance(self, server: str, balance: Balance, account: Account, unlisted: int) -> None:
        """Compare a vendor's balance with the charges, once the run has made its last call."""
        charged = account.spent - balance.carried
        fall = f"The balance of '{server}' fell by {plain(balance.fallen)} {account.unit}"
        if balance.is_well_above(account.spent):
            self._alert(
                "balance_mismatch",
                f"{fall}, where {plain(charged)} were charged. Check its `tool_costs`, unless "
                "something else uses the account.",
                server=server,
                taken=balance.fallen,
                charged=charged,
                unit=account.unit,
            )
        # Other users of the account move the balance too, so it takes unpriced calls to blame us.
        if unlisted and balance.is_past_limit(account.spent):
            message = f"{fall}, which is past its limit. Give its unlisted tools a price."
            figures = account.figures | {"spent": balance.carried + balance.fallen}
            self._note_passed(server, message, server=server, **figures)

    def close(self) -> None:
        """Look at the budgets a last time. A failure leaves the 80% warning to the next run."""
        now = datetime.now(UTC)
        with suppress(StoreError, LogError):
            self.check_budgets()
            for budget in self.watched:
                if budget.is_periodic:
                    self.standings.append(self._charges.settled(budget, now))
                    self._warn_if_nearly_spent(self.standings[-1])
            if self.watched:
                forget_tallies(self._charges.store, before=now)

    def check_budgets(self) -> None:
        """Look for a budget that a surprise has passed. One that cannot be read waits its turn."""
        for budget, charge in list(self._unchecked.items()):
            try:
                standing = self._charges.settled(budget, charge.at)
            except StoreError:
                return
            del self._unchecked[budget]
            if standing.left < 0:
                message = (
                    f"The budget of {standing.describe()} was passed: {plain(standing.spent)} "
                    f"{budget.unit} are spent. {_cause(charge)}"
                )
                fields = {"server": charge.call.rule.server, **standing.figures}
                self._note_passed(budget, message, is_shared=not budget.job, **fields)

    def _note_passed(self, limit: Budget | str, message: str, **fields: Any) -> None:
        if limit not in self._passed:
            self._passed.add(limit)
            self._alert("limit_passed", message, **fields)

    def _warn_if_nearly_spent(self, standing: BudgetStatus) -> None:
        budget = standing.budget
        if not standing.period or standing.spent < standing.limit * WARNING_SHARE:
            return
        if self._charges.store.mark(f"warned {standing.describe()} {standing.period.start}"):
            figures = standing.figures
            self._alert(
                "budget_warning",
                f"The budget of {standing.describe()} is {standing.spent / standing.limit:.0%} "
                f"used: {plain(standing.spent)} {budget.unit}. "
                f"It resets at {figures['resets_at']}.",
                is_shared=not budget.job,
                **figures,
            )


def _cause(charge: Charge) -> str:
    return f"A call to {charge.call.rule.tool} cost more than its quote of {plain(charge.cost)}."
