"""Admits calls, writes their charges down, and settles them.

A paid call is checked and logged in one transaction of the store, so no other run comes between the
check and the charge. The log is flushed to the disk before the call leaves. If any of that fails,
the call is not sent.
"""

import time
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count
from typing import Any

import anyio

from cron_runner.gateway.alerts import Alerts
from cron_runner.gateway.budgets import RunBudgets
from cron_runner.log.events import LogError, timestamp
from cron_runner.log.writer import Log
from cron_runner.spend.amounts import ZERO
from cron_runner.spend.budgets import Budget
from cron_runner.spend.calls import Approver, Call, Charge, Reason, Refusal, question
from cron_runner.spend.gate import Gate
from cron_runner.spend.prices import Quote
from cron_runner.spend.terms import MODEL, Rule
from cron_runner.store.engine import ConnectionLost, StoreError
from cron_runner.store.items import CurrentItem

_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 300
"""How long a tool call waits for other runs' holds."""


class Meter:
    """A run's ledger, with the gate that guards it and the log that records it."""

    def __init__(
        self,
        gate: Gate,
        budgets: RunBudgets,
        log: Log,
        alerts: Alerts,
        approver: Approver | None,
    ) -> None:
        self.gate = gate
        self.alerts = alerts
        self.refusals: list[Refusal] = []
        """Those of the run or, in a batch, of the current item."""
        self.budgets = budgets
        self._log = log
        self._approver = approver
        self._asking = anyio.Lock()
        self._trusted_tools: set[tuple[str, str]] = set()
        self._call_numbers = count(1)
        self._holds: dict[str, Decimal] = {}
        self._hold_ended = anyio.Event()

    async def wait_for_holds(self, refusal: Refusal, *, of_other_runs: bool = False) -> bool:
        """Wait for a model request to settle, if holds may be why a call was refused.

        Return False, at once, if they cannot be.
        """
        budget = refusal.budget.budget if refusal.budget else None
        if refusal.call.rule.server != MODEL and not (budget and budget.server is None):
            return False
        if any(self._holds.values()):
            await self._hold_ended.wait()
            return True
        if of_other_runs and self._is_kept_out_by_others(refusal):
            await anyio.sleep(_POLL_SECONDS)
            return True
        return False

    def _is_kept_out_by_others(self, refusal: Refusal) -> bool:
        if not (standing := refusal.budget):
            return False
        held = self.budgets.held_by_others(standing.budget)
        if refusal.call.rule.server == MODEL:  # whose cap can still be lowered
            return bool(held)
        needed = standing.budget.share(refusal.cost, refusal.terms)
        return bool(held) and standing.left + held >= needed

    @contextmanager
    def for_item(self, item: CurrentItem, sent_before: Iterable[str]) -> Iterator[None]:
        """Count the block's calls as an item's. `sent_before` are those that it may not repeat."""
        self.refusals = []
        self.gate.begin_item(sent_before)
        self.budgets.count_for(item)
        try:
            yield
            self.alerts.check_budgets()
            self.budgets.share_with_other_hosts()
        finally:
            self.budgets.count_for(None)

    def close(self) -> None:
        if self.alerts.watched:
            self.budgets.update_store()
            self.alerts.close()

    def new_call(self, rule: Rule, arguments: Mapping[str, Any], step: str | None = None) -> Call:
        """Give a call its id. A model's own ids may be empty or repeat."""
        return Call(f"c{next(self._call_numbers)}", rule, arguments, step)

    def budgets_over(self, server: str) -> list[Budget]:
        return self.budgets.over(self.gate.terms[server])

    def room(self, server: str) -> Decimal | None:
        """What the limit and the budgets leave for a server, in its own unit. None for no bound."""
        terms = self.gate.terms[server]
        statuses = (each for each in self.budgets.statuses() if each.budget.covers(terms))
        bounds = [each.left / each.budget.share(Decimal(1), terms) for each in statuses]
        if (left := self.gate.ledger[server].left) is not None:
            bounds.append(left)
        return min(bounds, default=None)

    async def admit(self, call: Call) -> Charge | Refusal:
        """Charge a call, or log and return its refusal. With `--ask`, a person has a say first."""
        give_up_at = time.monotonic() + _PATIENCE_SECONDS
        while True:
            if self._approver:
                async with self._asking:
                    verdict = await self._charge_or_ask(call, self._approver)
            else:
                verdict = self.try_charge(call)
            if isinstance(verdict, Charge):
                return verdict
            if not await self.wait_for_holds(verdict, of_other_runs=time.monotonic() < give_up_at):
                return self.refuse(verdict)

    def try_charge(
        self, call: Call, waived: Collection[Reason] = (), keep: Decimal = ZERO
    ) -> Charge | Refusal:
        """Charge a call, or return why not. The caller logs a refusal that stands."""
        if call.rule.price.is_free:
            verdict = self.gate.check(call, waived=waived)
            if isinstance(verdict, Refusal):
                return verdict
            return self._charge(call, verdict, datetime.now(UTC))
        try:
            return self._charge_paid(call, waived, keep)
        except ConnectionLost:
            return self._charge_paid(
                self.new_call(call.rule, call.arguments, call.step), waived, keep
            )

    def refuse(self, refusal: Refusal) -> Refusal:
        names, figures = refusal.call.names, refusal.figures
        if refusal.budgets:
            figures["budgets"] = [each.room for each in refusal.budgets]
        self._log.warning("call_refused", **names, **figures, message=refusal.message)
        self.refusals.append(refusal)
        return refusal

    @asynccontextmanager
    async def sending(self, charge: Charge) -> AsyncIterator[dict[str, Any]]:
        """Flush the charge to the disk, run the block that sends the call, and log how it ended.

        The block may set fields of `call_finished`.
        """
        with self.cancelled_on_error(charge):
            await anyio.lowlevel.checkpoint()  # so that calls made with it can share its flush
            self._log.flush()
        fields: dict[str, Any] = {"outcome": "unknown"}
        started = time.monotonic()
        try:
            yield fields
        finally:
            self._finish(charge, round((time.monotonic() - started) * 1000), **fields)

    @contextmanager
    def cancelled_on_error(self, charge: Charge) -> Iterator[None]:
        """Take the charge back if the block, which comes before the sending, fails."""
        try:
            yield
        except BaseException:
            self.cancel(charge)
            raise

    def settle(self, charge: Charge, reported: Decimal) -> None:
        """Take in what a result says that its call cost."""
        cost = self.gate.note_report(charge, reported)
        self._log_settlement(charge, cost, reported=reported)
        if cost > charge.cost:
            self.budgets.update_store()
            server = charge.call.rule.server
            account, budgets = self.gate.ledger[server], self.budgets_over(server)
            self.alerts.after_surprise(charge, account, budgets, sum(self._holds.values(), ZERO))
        else:
            self.budgets.share_with_other_hosts()

    def refund(self, charge: Charge) -> None:
        """Settle a call that provably never ran to 0."""
        if charge.cost:
            self._log_settlement(charge, ZERO)
            self.budgets.share_with_other_hosts()

    async def _charge_or_ask(self, call: Call, approver: Approver) -> Charge | Refusal:
        tool = call.rule.server, call.rule.tool
        waived: set[Reason] = {"untrusted"} if tool in self._trusted_tools else set()
        while True:  # twice at most: the spend can grow while a question of trust is open
            verdict = self.try_charge(call, waived)
            if isinstance(verdict, Charge) or verdict.reason not in ("spend_limit", "untrusted"):
                return verdict
            if (scope := await approver.ask(question(verdict))) == "no":
                return verdict
            self._log.info("call_approved", **verdict.call.names, **verdict.figures, scope=scope)
            waived |= {"untrusted", verdict.reason}
            if scope == "run":
                self._trusted_tools.add(tool)

    def _charge_paid(
        self, call: Call, waived: Collection[Reason], keep: Decimal
    ) -> Charge | Refusal:
        charge = None
        try:
            with self._log.listener_deferred(), self.budgets.locked() as (now, statuses):
                self.alerts.watch(self.budgets_over(call.rule.server))
                verdict = self.gate.check(call, statuses, waived, keep)
                if isinstance(verdict, Refusal):
                    return verdict
                charge = self._charge(call, verdict, now)
        except StoreError:
            if charge:  # it is in the log, but other hosts may not have counted it
                self.cancel(charge)
            raise
        if "spend_limit" in waived:
            self.alerts.approved[call.rule.server] = self.gate.ledger[call.rule.server].spent
        return charge

    def _charge(self, call: Call, quote: Quote, now: datetime) -> Charge:
        rule, account = call.rule, self.gate.ledger[call.rule.server]
        details = {
            "pricing": quote.working,
            "unlisted": rule.is_unlisted,
            "fingerprint": rule.server != MODEL and call.fingerprint,
            "step": call.step,
        }
        self._log.info(
            "call_charged",
            **call.names,
            cost=quote.cost,
            **account.figures | {"spent": account.spent + quote.cost},
            **self._usd(call, quote.cost),
            **{key: value for key, value in details.items() if value},
            timestamp=timestamp(now),
        )
        account.spent += quote.cost
        self.budgets.add(quote.cost, self.gate.terms[rule.server], now)
        if rule.server == MODEL:
            self._holds[call.id] = quote.cost
        return Charge(call, quote, now)

    def cancel(self, charge: Charge) -> None:
        """Take back the charge of a call that will not be sent."""
        with suppress(LogError):  # then it stays charged
            if charge.cost:
                self._log_settlement(charge, ZERO)
            self._finish(charge, 0, outcome="error", error="the call was not sent")

    def _log_settlement(self, charge: Charge, cost: Decimal, **fields: Any) -> None:
        account, difference = self.gate.ledger[charge.call.rule.server], cost - charge.cost
        account.spent += difference
        self._end_hold(charge)
        self._log.info(
            "call_settled",
            **charge.call.names,
            cost=difference,
            **fields,
            unit=account.unit,
            **self._usd(charge.call, difference),
            charged_at=timestamp(charge.at),
        )
        self.budgets.add(difference, self.gate.terms[charge.call.rule.server], charge.at)
        if difference > 0:
            self._log.flush()

    def _finish(self, charge: Charge, duration_ms: int, **fields: Any) -> None:
        self._end_hold(charge)
        times = {"duration_ms": duration_ms, "charged_at": timestamp(charge.at)}
        self._log.info("call_finished", **charge.call.names, **fields, **times)

    def _end_hold(self, charge: Charge) -> None:
        if self._holds.pop(charge.call.id, None):
            self._hold_ended.set()
            self._hold_ended = anyio.Event()

    def _usd(self, call: Call, cost: Decimal) -> dict[str, Decimal]:
        usd = self.gate.terms[call.rule.server].in_usd(cost)
        return {} if usd is None else {"usd": usd}
