"""What one run has spent, server by server."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from msgspec import Struct

from cron_runner.spend.amounts import ZERO
from cron_runner.spend.terms import Terms


class Account(Struct):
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


MISMATCH_FACTOR = Decimal("1.25")


class Balance(Struct):
    """A vendor's own balance through a run, as a check on the declared prices."""

    allowed: Decimal | None
    """How far it may fall: what the limit and the budgets had left at the start."""
    carried: Decimal = ZERO
    """The part of the run's spend that earlier runs of its chain made."""
    first: Decimal | None = None
    latest: Decimal | None = None
    fallen: Decimal = ZERO
    """The sum of its falls, so that a top-up in mid-run hides no spend."""
    is_readable: bool = False

    def note(self, amount: Decimal | None) -> None:
        """Record a reading. None means that it failed."""
        self.is_readable = amount is not None
        if amount is None:
            return
        if self.latest is None:
            self.first = amount
        else:
            self.fallen += max(self.latest - amount, ZERO)
        self.latest = amount

    def is_past_limit(self, spent: Decimal) -> bool:
        """Whether it fell too far. `spent` may be past the limit itself, by a person's approval."""
        return self.allowed is not None and self.fallen > max(self.allowed, spent - self.carried)

    def is_well_above(self, spent: Decimal) -> bool:
        """Whether the balance fell by clearly more than the declared spend."""
        return self.fallen > (spent - self.carried) * MISMATCH_FACTOR
