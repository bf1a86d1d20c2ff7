"""A call on its way through the gate, and the two things that it can become."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import InitVar, dataclass
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

from cron_runner.spend.amounts import ZERO, against, plain
from cron_runner.spend.budgets import Standing
from cron_runner.spend.ledger import Account
from cron_runner.spend.prices import Quote
from cron_runner.spend.terms import Rule

Reason = Literal["spend_limit", "budget", "untrusted", "unpriced", "duplicate"]

_SEAL = object()


@dataclass(frozen=True)
class Call:
    id: str
    rule: Rule
    arguments: Mapping[str, Any]

    @property
    def names(self) -> dict[str, str]:
        """How the log knows the call."""
        return {"server": self.rule.server, "tool": self.rule.tool, "call_id": self.id}

    @cached_property
    def fingerprint(self) -> str:
        """The same for identical calls."""
        text = json.dumps([self.rule.server, self.rule.tool, self.arguments], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class Charge:
    """Proof that a call is paid for and written down. Only the gate holds the seal."""

    call: Call
    cost: Decimal
    at: datetime
    seal: InitVar[object]

    def __post_init__(self, seal: object) -> None:
        if seal is not _SEAL:
            raise TypeError("only the gate makes a charge")


@dataclass(frozen=True)
class Refusal:
    call: Call
    reason: Reason
    account: Account
    """The run's account as it stood."""
    quote: Quote | None
    why: str
    budget: Standing | None = None

    @property
    def cost(self) -> Decimal:
        return self.quote.cost if self.quote else ZERO

    @property
    def figures(self) -> dict[str, Any]:
        """What the log says of the price, and of the limit or budget that it would cross."""
        spent, limit, unit = self.account.spent, self.account.limit, self.account.unit
        figures: dict[str, Any] = {"reason": self.reason, "cost": self.cost}
        if self.budget:
            budget, resets_at = self.budget.budget, self.budget.resets_at
            spent, limit, unit = self.budget.spent, budget.limit, budget.unit
            figures |= {"cost": self.budget.asked, "budget": budget.describe()}
            figures["resets_at"] = resets_at.isoformat() if resets_at else None
        if self.quote and self.quote.working:
            figures["pricing"] = self.quote.working
        return figures | {"spent": spent, "spend_limit": limit, "unit": unit}

    @property
    def message(self) -> str:
        rule, account = self.call.rule, self.account
        price = ""
        if self.quote:
            working = f" ({self.quote.working})" if self.quote.working else ""
            price = f" It costs {plain(self.cost)} {account.unit}{working}."
        return (
            f"{rule.tool} on '{rule.server}' did not run: {self.why}.{price} This run has spent "
            f"{against(account.spent, account.limit, account.unit)} there. Do not retry."
        )
