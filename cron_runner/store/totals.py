"""All-time totals, for metrics. No limit rests on them."""

from decimal import Decimal

import msgspec

from cron_runner.spend.amounts import ZERO
from cron_runner.store.charges import MAX_ROWS_BEHIND, newest_id, save_tally, saved_tally
from cron_runner.store.database import Store

_KEY = "all spend"
_ROWS_AT_ONCE = 100_000


class Total(msgspec.Struct):
    spent: Decimal = ZERO
    usd: Decimal | None = None
    """Of the charges that had a rate."""


class _Tally(msgspec.Struct):
    through: int = 0
    totals: dict[str, dict[str, Total]] = {}


def tally_spend(store: Store) -> dict[str, dict[str, Total]]:
    """Return all spend by job and server, and save it if that took many rows to count."""
    saved = saved_tally(store, _KEY)
    tally = msgspec.json.decode(saved, type=_Tally) if saved else _Tally()
    newest = newest_id(store)
    is_far_behind = newest - tally.through > MAX_ROWS_BEHIND
    while tally.through < newest:
        _count(store, tally, min(tally.through + _ROWS_AT_ONCE, newest))
    if is_far_behind:
        save_tally(store, _KEY, tally, ends_at=float("inf"))
    return tally.totals


def _count(store: Store, tally: _Tally, through: int) -> None:
    rows = store.scan(
        "SELECT job, server, cost, usd, count(*) FROM charges "
        "WHERE id > ? AND id <= ? AND kind <> 'grant' GROUP BY job, server, cost, usd",
        *(tally.through, through),
    )
    for job, server, cost, usd, times in rows:
        total = tally.totals.setdefault(job, {}).setdefault(server, Total())
        total.spent += Decimal(cost) * times
        if usd:
            total.usd = (total.usd or ZERO) + Decimal(usd) * times
    tally.through = through


def count_refusal(store: Store, job: str, server: str, reason: str) -> None:
    store.run(
        "INSERT INTO refusals VALUES (?, ?, ?, 1) "
        "ON CONFLICT (job, server, reason) DO UPDATE SET total = refusals.total + 1",
        *(job, server, reason),
    )


def refusals(store: Store) -> list[tuple[str, str, str, int]]:
    """List how many calls were refused, by job, server and reason."""
    return store.rows("SELECT job, server, reason, total FROM refusals ORDER BY 1, 2, 3")
