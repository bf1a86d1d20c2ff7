"""The gate: it turns each call into a charge or a refusal, and asks nobody.

- A charge exists only once the books hold it.
- No charge takes an account over its limit, unless a person approved that very call.
- Nothing here waits, so no other call comes between a check and its charge.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from typing import Protocol

from cron_runner.spend.amounts import plain
from cron_runner.spend.budgets import Standing
from cron_runner.spend.calls import _SEAL, Call, Charge, Reason, Refusal
from cron_runner.spend.ledger import Ledger
from cron_runner.spend.prices import Quote, Unpriced


class Books(Protocol):
    def charge(self, call: Call, quote: Quote) -> datetime | Standing:
        """Write the charge down and return its time, or return the budget that it would cross."""

    def settle(self, charge: Charge, difference: Decimal, reported: Decimal) -> None: ...


class Gate:
    def __init__(self, ledger: Ledger, books: Books, unknown: Iterable[str] = ()) -> None:
        self.ledger = ledger
        self.unknown = set(unknown)
        """Fingerprints of paid calls that may or may not have run."""
        self._books = books

    def admit(self, call: Call, waived: Collection[Reason] = ()) -> Charge | Refusal:
        rule, account = call.rule, self.ledger[call.rule.server]

        def refuse(reason: Reason, why: str, quote: Quote | None = None) -> Refusal:
            return Refusal(call, reason, replace(account), quote, why)

        if rule.stray_key:
            return refuse("unpriced", f"the price for '{rule.stray_key}' matches no tool")
        try:
            quote = rule.price.quote(call.arguments)
        except Unpriced as unpriced:
            return refuse("unpriced", str(unpriced))
        if self.unknown and call.fingerprint in self.unknown:
            return refuse("duplicate", "the same call was sent before, and may have run", quote)
        if not account.fits(quote.cost) and "spend_limit" not in waived:
            return refuse("spend_limit", "it would cross the spend limit", quote)
        if not rule.trusted and "untrusted" not in waived:
            return refuse("untrusted", "the server is untrusted and the tool not approved", quote)
        written = self._books.charge(call, quote)
        if isinstance(written, Standing):
            return replace(refuse("budget", _over(written), quote), budget=written)
        account.spent += quote.cost
        return Charge(call, quote.cost, written, _SEAL)

    def settle(self, charge: Charge, reported: Decimal) -> None:
        """Take in the true cost. It lowers the charge only where it is known to be final."""
        rule = charge.call.rule
        cost = reported if rule.price.reported_final else max(reported, charge.cost)
        self.ledger[rule.server].spent += cost - charge.cost
        self._books.settle(charge, cost - charge.cost, reported)


def _over(standing: Standing) -> str:
    resets = f" and resets at {standing.resets_at.isoformat()}" if standing.resets_at else ""
    budget = standing.budget.describe()
    return f"it would cross the budget of {budget}, which has {plain(standing.spent)} used{resets}"
