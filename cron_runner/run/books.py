"""Where the gate's decisions are written down: the store first, then the log.

If either write fails it raises, so no charge is made and the call is not sent.
"""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count
from typing import Any

from cron_runner.config.plan import Plan
from cron_runner.events import LogError, timestamp
from cron_runner.run.ending import Stop
from cron_runner.run.record import Record
from cron_runner.spend.amounts import plain
from cron_runner.spend.budgets import WARNING_SHARE, Budget, Standing
from cron_runner.spend.calls import Call, Charge, Refusal
from cron_runner.spend.prices import Quote
from cron_runner.spend.terms import Rule, Terms
from cron_runner.store import pauses
from cron_runner.store.charges import Charges
from cron_runner.store.engine import StoreError

FLUSH_SECONDS = 0.05
"""Charges that come this close together share one wait for the disk."""


class Books:
    def __init__(self, record: Record, plan: Plan, charges: Charges) -> None:
        self._record, self._log, self._store = record, record.log, record.state.store
        self._plan = plan
        self._charges = charges
        self._call_numbers = count(1)
        self._flush: asyncio.TimerHandle | None = None
        self._touched: dict[Budget, None] = {}

    def new_call(self, rule: Rule, arguments: Mapping[str, Any]) -> Call:
        """A model's own ids may be empty or repeat, so the log has ours."""
        return Call(f"c{next(self._call_numbers)}", rule, arguments)

    def charge(self, call: Call, quote: Quote) -> datetime | Standing:
        terms, account = self._plan.terms[call.rule.server], self._record.ledger[call.rule.server]
        written = self._store_charge(terms, quote.cost) if quote.cost else datetime.now(UTC)
        if isinstance(written, datetime):
            self._log.info(
                "call_charged",
                **call.names,
                cost=quote.cost,
                spent=account.spent + quote.cost,
                spend_limit=account.limit,
                unit=account.unit,
                **({"pricing": quote.working} if quote.working else {}),
                timestamp=timestamp(written),
            )
        return written

    def settle(self, charge: Charge, difference: Decimal, reported: Decimal) -> None:
        terms = self._plan.terms[charge.call.rule.server]
        try:
            self._charges.add("settlement", charge.at, self._record.job.name, terms, difference)
        finally:  # the money is spent, so the log must say so even if the store is gone
            self._log.info(
                "call_settled",
                **charge.call.names,
                cost=difference,
                reported=reported,
                unit=terms.unit,
                charged_at=timestamp(charge.at),
            )

    def refuse(self, refusal: Refusal) -> None:
        names, figures = refusal.call.names, refusal.figures
        self._log.warning("call_refused", **names, **figures, message=refusal.message)
        self._record.refusals.append(refusal.message)

    @contextmanager
    def in_flight(self, charge: Charge) -> Iterator[dict[str, Any]]:
        """Logs `call_finished`, with the fields that the block sets, however the block ends."""
        fields: dict[str, Any] = {"outcome": "unknown"}
        started = time.monotonic()
        try:
            yield fields
        finally:
            fields["duration_ms"] = round((time.monotonic() - started) * 1000)
            fields["charged_at"] = timestamp(charge.at)
            self._log.info("call_finished", **charge.call.names, **fields)

    def close(self) -> None:
        """Nothing here bears on a limit, so a failure leaves it to the next run."""
        now = datetime.now(UTC)
        with suppress(StoreError, LogError):
            for budget in self._touched:
                self._warn_if_nearly_spent(budget, now)
            if self._touched:
                self._charges.save_tallies(now)

    def _store_charge(self, terms: Terms, cost: Decimal) -> datetime | Standing:
        job = self._record.job.name
        with self._store.transaction():
            now = datetime.now(UTC)
            if reason := pauses.why_paused(self._store, job):
                raise Stop("interrupted", f"paused: {reason}")
            for budget in self._plan.budgets:
                if budget.covers(terms):
                    self._touched[budget] = None
                    if crossed := self._charges.standing(budget, now).crossed_by(cost, terms):
                        return crossed
            self._charges.add("charge", now, job, terms, cost)
        self._flush_soon()
        return now

    def _flush_soon(self) -> None:
        loop = asyncio.get_running_loop()
        if not self._flush or self._flush.when() <= loop.time():
            flush = self._record.state.flush  # on a thread, so that no call waits for the disk
            self._flush = loop.call_later(FLUSH_SECONDS, loop.run_in_executor, None, flush)

    def _warn_if_nearly_spent(self, budget: Budget, now: datetime) -> None:
        period, spent = budget.period(now), self._charges.settled(budget, now)
        if not period or spent < budget.limit * WARNING_SHARE:
            return
        if self._store.is_first(f"warned {budget.describe()} {period.start}"):
            resets_at = period.end.astimezone(budget.zone).isoformat()
            self._record.alert(
                "budget_warning",
                f"The budget of {budget.describe()} is {spent / budget.limit:.0%} used: "
                f"{plain(spent)} {budget.unit}. It resets at {resets_at}.",
                is_shared=not budget.job,
                budget=budget.describe(),
                spent=spent,
                spend_limit=budget.limit,
                unit=budget.unit,
                resets_at=resets_at,
            )
