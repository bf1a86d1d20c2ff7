"""A call on its way through the gate, and the two things that it can become."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, Protocol

from msgspec import Struct

from cron_runner.spend.amounts import ZERO, against, plain
from cron_runner.spend.budgets import BudgetStatus
from cron_runner.spend.ledger import Account
from cron_runner.spend.prices import Quote
from cron_runner.spend.terms import Rule, Terms

Reason = Literal["spend_limit", "budget", "untrusted", "unpriced", "duplicate", "balance"]
Outcome = Literal["ok", "error", "unknown", "refused", "not_sent"]

FINGERPRINT_LENGTH = 16
_sorted_json = json.JSONEncoder(sort_keys=True).encode


class Call(Struct, frozen=True, dict=True):
    id: str
    rule: Rule
    arguments: Mapping[str, Any]
    """As they will be sent."""
    step: str | None = None
    """The id of the job's step that asks for the call, if one does."""

    @property
    def names(self) -> dict[str, str]:
        """The fields by which the log knows the call."""
        return {"server": self.rule.server, "tool": self.rule.tool, "call_id": self.id}

    @cached_property
    def fingerprint(self) -> str:
        """A digest that is the same for identical calls."""
        text = _sorted_json([self.rule.server, self.rule.tool, self.arguments])
        return hashlib.sha256(text.encode()).hexdigest()[:FINGERPRINT_LENGTH]


class Charge(Struct, frozen=True):
    """A call that is admitted, and written in the log."""

    call: Call
    quote: Quote
    at: datetime

    @property
    def cost(self) -> Decimal:
        return self.quote.cost


class Refusal(Struct, frozen=True):
    call: Call
    reason: Reason
    why: str
    terms: Terms
    account: Account
    """The run's account as it stood."""
    quote: Quote | None = None
    budget: BudgetStatus | None = None
    note: str = ""
    budgets: Sequence[BudgetStatus] = ()
    """All that are over the run, as they stood."""

    @property
    def is_for_the_run(self) -> bool:
        """Whether a batch's other items would be refused too."""
        if self.budget:
            return self.budget.budget.per != "item"
        return self.reason in ("spend_limit", "balance")

    @property
    def can_never_fit(self) -> bool:
        return self.reason == "spend_limit" and self.cost > (self.account.limit or ZERO)

    @property
    def cost(self) -> Decimal:
        return self.quote.cost if self.quote else ZERO

    @property
    def figures(self) -> dict[str, Any]:
        """What the log says of the price, and of the limit or budget that it would cross."""
        figures = {"reason": self.reason, "cost": self.cost, **self.account.figures}
        if self.budget:
            figures |= self.budget.figures
            figures |= {"cost": self.budget.budget.share(self.cost, self.terms), "price": self.cost}
        if (usd := self.terms.in_usd(self.cost)) is not None:
            figures["usd"] = usd
        if self.quote and self.quote.working:
            figures["pricing"] = self.quote.working
        return figures

    @property
    def message(self) -> str:
        rule, account = self.call.rule, self.account
        price = ""
        if self.quote and self.cost:
            working = f" ({self.quote.working})" if self.quote.working else ""
            price = f" It costs {plain(self.cost)} {account.unit}{working}."
        return (
            f"{rule.tool} on '{rule.server}' did not run: {self.why}.{price} This run has spent "
            f"{against(account.spent, account.limit, account.unit)} there. Do not retry. "
            + self.note
        ).rstrip()


ANSWER_SECONDS = 300
Approval = Literal["once", "run", "no"]


class Approver(Protocol):
    async def ask(self, question: str) -> Approval: ...


def question(refusal: Refusal) -> str:
    """Write the question that asks for a refused call to be allowed."""
    rule, account = refusal.call.rule, refusal.account
    lines = [f"Allow {rule.tool} on '{rule.server}'?"]
    if refusal.quote and refusal.cost:
        price, working = rule.price, refusal.quote.working
        is_range = price.low != price.high and not working
        amount = f"{plain(price.low)}-" if is_range else "about "
        note = f" ({price.note or working})" if price.note or working else ""
        lines.append(f"Costs {amount}{plain(refusal.cost)} {account.unit}{note}.")
    if account.spent:
        limit = f" (limit {plain(account.limit)})" if account.limit else ""
        used = f"{plain(account.spent)} {account.unit}"
        lines.append(f"This run has used about {used} on '{rule.server}'{limit}.")
    return "\n".join(lines)
