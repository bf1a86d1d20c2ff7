"""Every charge, settlement and grant, and what they come to under a budget.

Rows are only ever added, each from one event of a log. A budget's total is a saved tally of the
rows up to some id, so bringing it up to date reads only the rows added since.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cron_runner.spend.amounts import ZERO, plain
from cron_runner.spend.budgets import Budget, BudgetStatus, Period
from cron_runner.spend.terms import MODEL
from cron_runner.store import runs
from cron_runner.store.database import Store
from cron_runner.store.items import CurrentItem

Kind = Literal["charge", "settlement", "adjustment", "grant"]
UsdRate = Callable[[str, str], Decimal]
"""Gives today's `usd_per_unit` for a job and a server, or 0."""

MAX_UNTALLIED_ROWS = 8
MAX_ROWS_BEHIND = 1000
"""For the metrics, which should seldom take the store's lock."""

_CHAIN_TALLY_LIFE = timedelta(days=1)

# Format 1 kept no event ids, so its rows are known by their time, which is the event's own.
_ADD = """
    INSERT INTO charges (at, kind, job, server, cost, usd, run_id, seq, item, chain)
    SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, coalesce((SELECT chain FROM runs WHERE run_id = ?), ?)
    WHERE NOT EXISTS (
        SELECT 1 FROM charges WHERE at BETWEEN ? AND ? AND kind = ? AND job = ? AND server = ?
        AND (run_id IS NULL OR run_id = ? AND seq = ?)
    )
"""
_SAME_MOMENT = 1e-5


class Row(NamedTuple):
    at: datetime
    kind: Kind
    job: str
    server: str
    """Empty in a grant to the USD budgets, as `job` is in one to the shared budgets."""
    cost: Decimal
    usd: Decimal | None
    run_id: str
    seq: int
    item: str | None = None


def add(store: Store, rows: Iterable[Row]) -> None:
    """Add the rows that the store does not have yet."""

    def parameters(row: Row) -> tuple[object, ...]:
        at, usd = row.at.timestamp(), None if row.usd is None else plain(row.usd)
        names, event = (row.kind, row.job, row.server), (row.run_id, row.seq)
        values = at, *names, plain(row.cost), usd, *event, row.item, row.run_id, row.run_id
        return *values, at - _SAME_MOMENT, at + _SAME_MOMENT, *names, *event

    store.run_many(_ADD, map(parameters, rows))


def spent_since(store: Store, start: datetime, job: str | None, server: str) -> Iterator[Row]:
    """Yield the charges and settlements on a server: those of one job, or of all."""
    rows = store.scan(
        "SELECT at, kind, job, cost, usd, run_id, seq FROM charges "
        "WHERE at >= ? AND server = ? AND job = coalesce(?, job) AND kind <> 'grant'",
        *(start.timestamp(), server, job),
    )
    for at, kind, owner, cost, usd, run_id, seq in rows:
        moment, in_usd = datetime.fromtimestamp(at, UTC), Decimal(usd) if usd else None
        yield Row(moment, kind, owner, server, Decimal(cost), in_usd, run_id, seq)


def newest_id(store: Store) -> int:
    return int(store.value("SELECT coalesce(max(id), 0) FROM charges"))


def saved_tally(store: Store, key: str) -> str | None:
    saved: str | None = store.value("SELECT tally FROM tallies WHERE key = ?", key)
    return saved


def save_tally(store: Store, key: str, tally: Struct, ends_at: float) -> None:
    store.run(
        "INSERT INTO tallies VALUES (?, ?, ?) "
        "ON CONFLICT (key) DO UPDATE SET tally = excluded.tally",
        *(key, msgspec.json.encode(tally).decode(), ends_at),
    )


def forget_tallies(store: Store, before: datetime) -> None:
    store.run("DELETE FROM tallies WHERE ends_at < ?", before.timestamp())


class _Tally(msgspec.Struct):
    through: int = 0
    spent: Decimal = ZERO
    granted: Decimal = ZERO
    adjusted: Decimal = ZERO
    unrated: dict[str, dict[str, Decimal]] = {}
    """By job and server, what a USD budget counts at today's rate, as it was charged with none."""


_decode_tally = msgspec.json.Decoder(_Tally).decode


class Charges(Struct):
    """Totals as one run sees them. `chain` is the id of the first run of its conversation."""

    store: Store
    usd_rate: UsdRate
    chain: str = ""
    item: CurrentItem | None = None
    """With none, the whole run counts as one item."""

    def standing(self, budget: Budget, now: datetime, *, save: bool = False) -> BudgetStatus:
        """Total a budget's period. With `save`, the next total need not read these rows again."""
        if budget.per == "item" and self.item:
            return BudgetStatus(budget, self._spent_on_item(budget, self.item), None)
        period = budget.period(now)
        key = _key(budget, period or self.chain)
        tally, newest = self._saved(key), newest_id(self.store)
        if untallied := newest - tally.through:
            self._count(tally, budget, period, newest)
        if save and untallied > MAX_UNTALLIED_ROWS:
            ends_at = period.end if period else now + _CHAIN_TALLY_LIFE
            save_tally(self.store, key, tally, ends_at.timestamp())
        spent = tally.spent
        for job, servers in tally.unrated.items():
            spent += sum(cost * self.usd_rate(job, server) for server, cost in servers.items())
        return BudgetStatus(budget, spent, period, tally.granted, tally.adjusted)

    def standing_kept_up(self, budget: Budget, now: datetime) -> BudgetStatus:
        """Total a budget for one who asks often. Its tally is saved once it is far behind."""
        tally = self._saved(_key(budget, budget.period(now) or self.chain))
        if newest_id(self.store) - tally.through <= MAX_ROWS_BEHIND:
            return self.standing(budget, now)
        with self.store.transaction():  # as runs will trust this tally
            return self.standing(budget, now, save=True)

    def settled(self, budget: Budget, now: datetime) -> BudgetStatus:
        """Total a budget's period, less what other runs only hold."""
        standing = self.standing(budget, now)
        return replace(standing, spent=standing.spent - self.held_by_others(budget, now))

    def held_by_others(self, budget: Budget, now: datetime) -> Decimal:
        """Total what other live runs hold under a budget, for model requests in flight."""
        if budget.server not in (None, MODEL) or not (period := budget.period(now)):
            return ZERO
        holds = self.store.rows(
            # A settlement has the time of its charge, so a row that is alone at its time is open.
            "SELECT chain, min(job), at, min(cost) FROM charges WHERE server = ? AND chain IN"
            " (SELECT chain FROM runs WHERE status = 'running' AND chain <> ?)"
            " GROUP BY chain, at HAVING count(*) = 1",
            *(MODEL, self.chain),
        )
        start, live = period.start.timestamp(), runs.live_chains(self.store) if holds else ()
        held = (
            cost
            for chain, job, at, cost in holds
            if chain in live and budget.job in (None, job) and at >= start
        )
        return sum(map(Decimal, held), ZERO)

    def by_server(self) -> dict[str, Decimal]:
        """Return what the chain has spent on each server."""
        totals: defaultdict[str, Decimal] = defaultdict(Decimal)
        rows = self.store.rows("SELECT server, cost FROM charges WHERE chain = ?", self.chain)
        for server, cost in rows:
            totals[server] += Decimal(cost)
        return dict(totals)

    def _spent_on_item(self, budget: Budget, item: CurrentItem) -> Decimal:
        sql, spent = (
            "SELECT job, server, cost, usd FROM charges WHERE run_id = ? AND item = ?",
            ZERO,
        )
        for run_id in item.run_ids:
            for job, server, cost, usd in self.store.rows(sql, run_id, item.name):
                if budget.server:
                    spent += Decimal(cost) if server == budget.server else ZERO
                else:
                    spent += Decimal(usd) if usd else Decimal(cost) * self.usd_rate(job, server)
        return spent

    def _count(self, tally: _Tally, budget: Budget, period: Period | None, newest: int) -> None:
        # `+ 0` hides a column's index, which leaves the planner only the narrower one.
        row_id, at, chain = ("id", "at + 0", "chain || ''")
        if not tally.through:
            row_id, at, chain = ("id + 0", "at", "chain")
        conditions: dict[str, object] = {f"{row_id} > ?": tally.through, f"{row_id} <= ?": newest}
        if period:
            conditions[f"{at} >= ?"] = period.start.timestamp()
            conditions[f"{at} < ?"] = period.end.timestamp()
        else:
            conditions[f"{chain} = ?"] = self.chain
        if budget.job:
            conditions["job = ?"] = budget.job
        if budget.server:
            conditions["server = ?"] = budget.server
        sql = f"SELECT kind, job, server, cost, usd FROM charges WHERE {' AND '.join(conditions)}"
        for kind, job, server, cost, usd in self.store.scan(sql, *conditions.values()):
            if kind == "grant":
                if (job, server) == (budget.job or "", budget.server or ""):
                    tally.granted += Decimal(cost)
            elif amount := cost if budget.server else usd:
                tally.spent += Decimal(amount)
                if kind == "adjustment":
                    tally.adjusted += Decimal(amount)
            else:
                servers = tally.unrated.setdefault(job, {})
                servers[server] = servers.get(server, ZERO) + Decimal(cost)
        tally.through = newest

    def _saved(self, key: str) -> _Tally:
        saved = saved_tally(self.store, key)
        return _decode_tally(saved) if saved else _Tally()


@lru_cache
def _key(budget: Budget, span: Period | str) -> str:
    when = span if isinstance(span, str) else f"{span.start} {span.end}"
    return repr((budget.job, budget.server, when))


class Spender(Struct, frozen=True):
    """A name that has spent, and when. It shows spend that a rename has left behind."""

    job: str
    server: str
    unit: str
    first_at: float
    last_at: float


def note_spender(store: Store, job: str, server: str, unit: str, at: datetime) -> None:
    store.run(
        "INSERT INTO spenders VALUES (?, ?, ?, ?, ?) ON CONFLICT (job, server) DO UPDATE "
        "SET unit = excluded.unit, last_at = excluded.last_at "
        "WHERE spenders.last_at < excluded.last_at",
        *(job, server, unit, at.timestamp(), at.timestamp()),
    )


def all_spenders(store: Store) -> list[Spender]:
    return [Spender(*row) for row in store.rows("SELECT * FROM spenders ORDER BY job, server")]


def save_zone(store: Store, name: str) -> None:
    """Save the zone in which budget periods are counted, so that a shell's TZ cannot move it."""
    store.run(
        "INSERT INTO settings VALUES ('timezone', ?) "
        "ON CONFLICT (key) DO UPDATE SET value = excluded.value",
        name,
    )


def saved_zone(store: Store) -> ZoneInfo | None:
    with suppress(KeyError, ValueError):  # a host's own zone may have no name
        return ZoneInfo(store.value("SELECT value FROM settings WHERE key = 'timezone'") or "")
    return None
