"""Places a correction against the spend that it corrects.

A negative amount is dated at that spend, and never takes more than is there. So no hour, day or
month goes below 0, and a correction of last week's typo gives today's budget nothing extra.
"""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from cron_runner.spend.amounts import MAX_PLACES, ZERO

_SLICE_SECONDS = 15 * 60
"""Every budget's period, in every time zone, is made of whole quarter hours."""


class Spend(Struct, frozen=True):
    job: str
    at: datetime
    cost: Decimal
    usd: Decimal | None

    def part(self, cost: Decimal) -> "Spend":
        """Some of it, at the USD rate at which it was charged."""
        if self.usd is None:
            return replace(self, cost=cost)
        return replace(self, cost=cost, usd=round(self.usd * cost / self.cost, MAX_PLACES))


def by_slice(entries: Iterable[Spend]) -> list[Spend]:
    """Add up each job's entries for each quarter hour, and keep the totals above 0."""
    totals: dict[tuple[str, float, bool], Spend] = {}
    for entry in entries:
        key = entry.job, entry.at.timestamp() // _SLICE_SECONDS, entry.usd is None
        if total := totals.get(key):
            usd = None if total.usd is None else total.usd + (entry.usd or ZERO)
            entry = replace(total, cost=total.cost + entry.cost, usd=usd)
        totals[key] = entry
    return [total for total in totals.values() if total.cost > 0]


def take(amount: Decimal, slices: Iterable[Spend]) -> list[Spend]:
    """Find `amount` in the latest slice that holds all of it, or else in the largest ones."""
    parts = []
    for spend in sorted(slices, key=lambda each: (min(each.cost, amount), each.at), reverse=True):
        if amount > 0:
            parts.append(spend.part(min(spend.cost, amount)))
            amount -= spend.cost
    return parts
