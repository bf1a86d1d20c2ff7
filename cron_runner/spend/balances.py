"""Follows a vendor's own balance through a run, as a check on the declared prices."""

from dataclasses import dataclass
from decimal import Decimal

from cron_runner.spend.amounts import ZERO

MISMATCH_FACTOR = Decimal("1.25")


@dataclass
class Balance:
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
