"""Every charge and settlement, and what they come to under a budget.

Rows are only ever added. A budget's total is a tally of the rows up to some id, so bringing it up
to date reads only the rows added since, however many came before.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal

from cron_runner.spend.amounts import ZERO, plain
from cron_runner.spend.budgets import Budget, Period, Standing
from cron_runner.spend.terms import MODEL, Terms
from cron_runner.store.database import Store

Kind = Literal["charge", "settlement"]


@dataclass
class _Tally:
    through: int
    spent: Decimal


class Charges:
    """One process's view. `chain` is the id of the first run of the conversation."""

    def __init__(self, store: Store, terms: Mapping[str, Terms], chain: str = "") -> None:
        self._store = store
        self._chain = chain
        # Charges from before a server had a USD value are counted at today's.
        self._rates = {name: each.usd_per_unit or ZERO for name, each in sorted(terms.items())}
        self._tallies: dict[tuple[Budget, Period | None], _Tally] = {}

    def add(self, kind: Kind, at: datetime, job: str, terms: Terms, cost: Decimal) -> None:
        usd = None if terms.usd_per_unit is None else plain(cost * terms.usd_per_unit)
        self._store.run(
            "INSERT INTO charges (at, kind, job, chain, server, cost, usd) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(at.timestamp(), kind, job, self._chain, terms.server, plain(cost), usd),
        )

    def standing(self, budget: Budget, now: datetime) -> Standing:
        period = budget.period(now)
        with self._store.transaction():
            tally = self._tallies.get((budget, period)) or self._saved(budget, period)
            newest = self._store.value("SELECT coalesce(max(id), 0) FROM charges")
            if newest > tally.through:
                tally = _Tally(newest, tally.spent + self._sum(budget, period, tally.through))
        self._tallies[budget, period] = tally
        return Standing(budget, tally.spent, period)

    def settled(self, budget: Budget, now: datetime) -> Decimal:
        """The budget's spend, less what live runs hold for model requests in flight."""
        with self._store.transaction():
            standing = self.standing(budget, now)
            holds = self._store.rows(
                "SELECT job, at, cost FROM charges WHERE kind = 'charge' AND id IN ("
                " SELECT (SELECT max(id) FROM charges WHERE chain = runs.chain AND server = ?)"
                " FROM runs WHERE status = 'running' AND chain <> ?)",
                *(MODEL, self._chain),
            )
        if budget.server not in (None, MODEL) or not standing.period:
            return standing.spent
        start = standing.period.start.timestamp()
        held = (cost for job, at, cost in holds if budget.job in (None, job) and at >= start)
        return standing.spent - sum(map(Decimal, held))

    def by_server(self) -> dict[str, Decimal]:
        """What the chain has spent."""
        totals: defaultdict[str, Decimal] = defaultdict(Decimal)
        rows = self._store.rows("SELECT server, cost FROM charges WHERE chain = ?", self._chain)
        for server, cost in rows:
            totals[server] += Decimal(cost)
        return dict(totals)

    def save_tallies(self, now: datetime) -> None:
        with self._store.transaction():
            self._store.run("DELETE FROM tallies WHERE ends_at < ?", now.timestamp())
            for (budget, period), tally in self._tallies.items():
                if period:
                    self._store.run(
                        "INSERT INTO tallies VALUES (?, ?, ?, ?) ON CONFLICT (key) DO UPDATE "
                        "SET through = excluded.through, spent = excluded.spent",
                        self._key(budget, period),
                        *(tally.through, plain(tally.spent), period.end.timestamp()),
                    )

    def _key(self, budget: Budget, period: Period) -> str:
        rates = {} if budget.server else {name: rate for name, rate in self._rates.items() if rate}
        return repr((budget.job, budget.server, str(period.start), str(period.end), rates))

    def _saved(self, budget: Budget, period: Period | None) -> _Tally:
        if period:
            key = self._key(budget, period)
            rows = self._store.rows("SELECT through, spent FROM tallies WHERE key = ?", key)
            for through, spent in rows:
                return _Tally(through, Decimal(spent))
        return _Tally(0, ZERO)

    def _sum(self, budget: Budget, period: Period | None, after_id: int) -> Decimal:
        # `+ 0` hides a column's index, which leaves the planner only the narrower one.
        row_id, at = ("id", "at + 0") if after_id else ("id + 0", "at")
        conditions: dict[str, object] = {f"{row_id} > ?": after_id}
        if period:
            conditions[f"{at} >= ?"] = period.start.timestamp()
            conditions[f"{at} < ?"] = period.end.timestamp()
        else:
            conditions["chain = ?"] = self._chain
        if budget.job:
            conditions["job = ?"] = budget.job
        if budget.server:
            conditions["server = ?"] = budget.server
        sql = f"SELECT server, cost, usd FROM charges WHERE {' AND '.join(conditions)}"
        total = ZERO
        for server, cost, usd in self._store.scan(sql, *conditions.values()):
            if budget.server:
                total += Decimal(cost)
            else:
                total += Decimal(usd) if usd else Decimal(cost) * self._rates.get(server, ZERO)
        return total
