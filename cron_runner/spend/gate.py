"""The gate decides whether a call may be sent, and asks nobody.

It holds what one run knows: its ledger, the calls whose outcome is unknown, what results have
reported, and the vendors' balances. It writes nothing down; `gateway.meter` does that.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from decimal import Decimal

from msgspec.structs import replace

from cron_runner.spend.amounts import MAX_PLACES, ZERO, plain
from cron_runner.spend.budgets import BudgetStatus
from cron_runner.spend.calls import Call, Charge, Reason, Refusal
from cron_runner.spend.ledger import Balance, Ledger
from cron_runner.spend.prices import Quote, Unpriced
from cron_runner.spend.terms import MODEL, Terms


class Gate:
    def __init__(
        self, terms: Mapping[str, Terms], ledger: Ledger, sent_before: Iterable[str] = ()
    ) -> None:
        self.ledger = ledger
        self.balances: dict[str, Balance] = {}
        self.terms = terms
        self._sent_before = set(sent_before)
        """The fingerprints of calls that may have run, and whose result the caller never saw."""
        self._repeats: dict[str, tuple[Hashable, int]] = {}
        """By fingerprint, a paid call's last result and how many times in a row it came."""
        self._reported_rates: dict[tuple[str, str], Decimal] = {}
        """By server and tool, the highest report that passed its quote, for each unit."""

    def check(
        self,
        call: Call,
        budgets: Sequence[BudgetStatus] = (),
        waived: Collection[Reason] = (),
        keep: Decimal = ZERO,
    ) -> Quote | Refusal:
        """Return the call's price if it may be sent, or else why not. Nothing changes.

        `keep` is an amount that the call must leave under each limit.
        """
        rule = call.rule
        terms, account = self.terms[rule.server], self.ledger[rule.server]
        quote = None

        def refuse(reason: Reason, why: str, budget: BudgetStatus | None = None) -> Refusal:
            return Refusal(
                call, reason, why, terms, replace(account), quote, budget, "", [*budgets]
            )

        try:
            quote = self._quote(call)
        except Unpriced as unpriced:
            return refuse("unpriced", str(unpriced))
        is_paid = not rule.price.is_free and bool(quote.cost or rule.price.reported)
        if self._sent_before and not rule.is_harmless and call.fingerprint in self._sent_before:
            return refuse("duplicate", "the same call was sent before, and may have run")
        if why := self._balance_fault(call):
            return refuse("balance", why)
        if is_paid and not account.fits(quote.cost + keep) and "spend_limit" not in waived:
            return refuse("spend_limit", "it would cross the spend limit")
        if not rule.trusted and "untrusted" not in waived:
            return refuse("untrusted", "the server is untrusted and the tool not approved")
        for standing in budgets:
            if is_paid and not standing.fits(quote.cost + keep, terms):
                return refuse("budget", _over(standing), standing)
        if self._is_stuck(call, terms.max_repeats):
            why = f"the same call has had the same result {terms.max_repeats} times in a row"
            return refuse("duplicate", why)
        return quote

    def begin_item(self, sent_before: Iterable[str]) -> None:
        """Forget the calls so far: what one item of a batch has bought is no repeat for another."""
        self._sent_before = set(sent_before)
        self._repeats.clear()

    def note_unknown(self, call: Call) -> None:
        """Remember a paid call that may have run, so that it is not bought again."""
        self._sent_before.add(call.fingerprint)

    def note_result(self, call: Call, result: Hashable) -> None:
        """Count a paid call's result, towards `max_repeats`."""
        last, count = self._repeats.get(call.fingerprint, (None, 0))
        self._repeats[call.fingerprint] = result, count + 1 if result == last else 1

    def note_report(self, charge: Charge, reported: Decimal) -> Decimal:
        """Return what the call costs, given its report. Later quotes allow for a higher one.

        An unfinished task reports a part, so only a final report goes below the declared price.
        """
        rule = charge.call.rule
        if reported > charge.cost:
            self._reported_rates[rule.server, rule.tool] = reported / charge.quote.units
        if rule.price.reported_final:
            return reported
        return max(reported, rule.price.quote(charge.call.arguments, rule.schema).cost)

    def _quote(self, call: Call) -> Quote:
        rule = call.rule
        if rule.fault:
            raise Unpriced(rule.fault)
        quote = rule.price.quote(call.arguments, rule.schema)
        rate = self._reported_rates.get((rule.server, rule.tool), ZERO)
        if rate * quote.units <= quote.cost:
            return quote
        raised = Decimal(f"{rate * quote.units:.{MAX_PLACES}f}")
        return Quote(raised, f"{plain(quote.cost)}, raised after an earlier report", quote.units)

    def _balance_fault(self, call: Call) -> str | None:
        balance, account = self.balances.get(call.rule.server), self.ledger[call.rule.server]
        if not balance or call.rule.is_harmless:
            return None
        if balance.is_past_limit(account.spent):
            fall = f"{plain(balance.fallen)} {account.unit}"
            return f"the vendor's balance has fallen by {fall}, which is past the limit"
        if call.rule.is_unlisted and not balance.is_readable:
            return "it has no price, and the balance that guards it cannot be read"
        return None

    def _is_stuck(self, call: Call, max_repeats: int) -> bool:
        if call.rule.server == MODEL:  # whose results are never noted, so this saves a digest
            return False
        if call.step or not (self._repeats and max_repeats):
            return False
        _, count = self._repeats.get(call.fingerprint, (None, 0))
        return count >= max_repeats


def _over(standing: BudgetStatus) -> str:
    resets = f" and resets at {standing.resets_at.isoformat()}" if standing.resets_at else ""
    used = plain(standing.spent)
    return f"it would cross the budget of {standing.describe()}, which has {used} used{resets}"
