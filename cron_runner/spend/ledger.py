"""What one run has spent, server by server."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal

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

    def fits(self, cost: Decimal) -> bool:
        """Landing exactly on the limit fits, and a free call always does."""
        return not cost or self.limit is None or self.spent + cost <= self.limit


Ledger = Mapping[str, Account]


def open_ledger(terms: Iterable[Terms], carried: Mapping[str, Decimal]) -> Ledger:
    """A fresh ledger. `carried` is what the runs that this one continues have spent."""
    return {
        each.server: Account(each.unit, each.limit, carried.get(each.server, ZERO))
        for each in terms
    }
