"""What one run has spent, server by server."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from cron_runner.spend.amounts import ZERO
from cron_runner.spend.terms import Terms


@dataclass
class Account:
    unit: str
    limit: Decimal | None
    spent: Decimal = ZERO

    @property
    def left(self) -> Decimal | None:
        return None if self.limit is None else self.limit - self.spent

    @property
    def figures(self) -> dict[str, Any]:
        """The account's fields in a log event."""
        return {"spent": self.spent, "spend_limit": self.limit, "unit": self.unit}

    def fits(self, cost: Decimal) -> bool:
        """Whether a paid call fits under the limit."""
        return self.left is None or fits_in(self.left, cost)


def fits_in(left: Decimal, cost: Decimal) -> bool:
    """Whether a cost fits, even exactly. A paid call that is quoted at 0 still needs room."""
    return cost <= left and left > 0


Ledger = Mapping[str, Account]


def open_ledger(terms: Iterable[Terms], carried: Mapping[str, Decimal]) -> Ledger:
    """Start a ledger. `carried` is what the runs that this one continues have spent."""
    return {
        each.server: Account(each.unit, each.limit, carried.get(each.server, ZERO))
        for each in terms
    }
