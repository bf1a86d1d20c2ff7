"""Adds events up. Spend is the sum of `cost` over `call_charged` and `call_settled`."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from operator import attrgetter
from typing import Any, Literal

from msgspec import Struct

from cron_runner.audit.listings import Row, adjustment_row, limit_rows, refusal_row, sane
from cron_runner.log.reader import Event
from cron_runner.spend.amounts import USD, ZERO
from cron_runner.spend.terms import MODEL
from cron_runner.spend.totals import Total, is_vendor_unit

KEYS = ("job", "server", "tool", "day", "run")
NO_JOB = "(no job)"
"""How a report names the job of an adjustment that has none."""

_FIGURES = ["spent", "calls", "refusals", "unknown", "declared", "reported", "balance_taken"]
_CONVERSION = ["usd", "unconverted", "unconverted_spent"]

Detail = Literal["refusals", "adjustments", "limits", "peaks"]


class Scope(Struct, frozen=True):
    since: datetime | None = None
    until: datetime | None = None
    jobs: Sequence[str] = ()
    servers: Sequence[str] = ()

    def select(self, events: list[Event]) -> list[Event]:
        """Keep the events in scope. Settlements, adjustments and outcomes go by `charged_at`."""
        if self.since or self.until:
            first, last = _bound(self.since, ""), _bound(self.until, "~")
            events = [
                each for each in events if first <= (each.charged_at or each.timestamp) < last
            ]
        if self.jobs:
            events = [each for each in events if each.job in self.jobs]
        if self.servers:
            has_model = MODEL in self.servers
            events = [
                each
                for each in events
                if each.server in self.servers
                or each.event == "run_finished"
                or (has_model and each.unmetered)
            ]
        return events


class _Sums(Struct):
    declared: Decimal = ZERO
    settled: Decimal = ZERO
    calls: int = 0
    refusals: int = 0
    reported: Decimal | None = None
    taken: Decimal | None = None
    usd: Decimal = ZERO
    """Over the events that carry `usd`."""
    without_usd: Decimal = ZERO
    """The cost of those that do not."""
    unmetered_runs: int = 0

    def add_cost(self, event: Event) -> Decimal:
        """Count the event towards the USD figures, and return its cost."""
        cost = sane(event.cost)
        if event.usd is None:
            self.without_usd += cost
        else:
            self.usd += sane(event.usd)
        return cost

    def add_to(self, total: Total, group: tuple[Any, ...]) -> None:
        total.usd += self.usd
        if self.unmetered_runs:
            total.is_unmetered = True
        if self.without_usd:
            _job, server, *_, unit = group
            total.add(server or "", self.without_usd, unit)


class Tally:
    """Sums events by job, server and tool, and by day and run (which cost more) if `by` asks."""

    def __init__(self, by: Sequence[str], keeps: Collection[Detail] = ()) -> None:
        self.refusals: list[Row] = []
        self.adjustments: list[Row] = []
        """Grants too."""
        self.limits: list[Row] = []
        """One for each limited server of each finished run."""
        self._peaks: dict[tuple[str, ...], Decimal] = {}
        """For each row of `by`, the largest share of a limit that one run used."""
        self._by = by
        self._keeps = keeps
        self._keys = [key for key in KEYS if key in by or key in KEYS[:3]]
        fields = {"day": "timestamp", "run": "run_id"}
        self._group = attrgetter(*(fields.get(key, key) for key in self._keys), "unit")
        self._sums: defaultdict[tuple[Any, ...], _Sums] = defaultdict(_Sums)
        self._known: Counter[tuple[Any, ...]] = Counter()

    def add(self, events: list[Event]) -> None:
        self._keep_details(events)
        if "day" in self._keys:
            for event in events:
                event.timestamp = (event.charged_at or event.timestamp)[:10]
        group, sums, known = self._group, self._sums, []
        for event in events:
            kind = event.event
            if kind == "call_charged":
                found = sums[group(event)]
                found.calls += 1
                found.declared += found.add_cost(event)
            elif kind == "call_finished":
                if event.outcome != "unknown":
                    known.append(group(event))
            elif kind == "call_settled":
                if event.is_adjustment:
                    event.run_id = ""  # its id is that of a command, not of a run
                found = sums[group(event)]
                found.settled += found.add_cost(event)
                found.reported = _plus(found.reported, event.reported)
            elif kind == "call_refused":
                sums[group(event)].refusals += 1
            elif kind == "balance_read" and event.taken is not None:
                found = sums[group(event)]
                found.taken = _plus(found.taken, event.taken)
            elif event.unmetered and kind == "run_started":
                event.server, event.unit = MODEL, USD  # the row where its tokens would have been
                sums[group(event)].unmetered_runs += 1
        self._known.update(known)

    def rows(self, by: Sequence[str]) -> list[Row]:
        """Sum by the given keys. Each unit, and each server's credits, has rows of its own."""
        known: Counter[tuple[Any, ...]] = Counter()
        for group, count in self._known.items():
            known[group[:-1]] += count  # an outcome names no unit
        keys, blank = [*self._keys, "unit"], dict.fromkeys(columns(by))
        groups: defaultdict[tuple[str, ...], list[tuple[Any, ...]]] = defaultdict(list)
        for group in self._sums:
            groups[_row_names(dict(zip(keys, group, strict=True)), by)].append(group)
        rows = []
        for names in sorted(groups):
            row, total = blank | _labels(names, by), Total()
            for group in groups.pop(names):
                sums = self._sums[group]
                finished = min(known[group[:-1]], sums.calls)
                known[group[:-1]] -= finished
                _add_sums(row, sums, unknown=sums.calls - finished)
                sums.add_to(total, group)
            rows.append(row | _conversion(total))
        return rows

    def vendor_rows(self) -> list[Row]:
        """Sum by server, for the servers that report a cost or a balance of their own."""
        rows = [row for row in self.rows(["server"]) if row["server"] != MODEL]
        return [row for row in rows if (row["reported"], row["balance_taken"]) != (None, None)]

    def total(self) -> Total:
        total = Total()
        for group, sums in self._sums.items():
            sums.add_to(total, group)
        return total

    def peak(self, row: Row) -> Decimal | None:
        """Return the largest share of a limit that one of the row's runs used."""
        return self._peaks.get(_row_names(row, self._by))

    def _keep_details(self, events: Sequence[Event]) -> None:
        if "refusals" in self._keeps:
            self.refusals += [refusal_row(each) for each in events if each.event == "call_refused"]
        if "adjustments" in self._keeps:
            by_operator = [each for each in events if each.by is not None]
            self.adjustments += filter(None, map(adjustment_row, by_operator))
        limits = (
            row for each in events if each.event == "run_finished" for row in limit_rows(each)
        )
        if "limits" in self._keeps:
            self.limits += limits
        elif "peaks" in self._keeps and "tool" not in self._by:  # a tool has no limit
            for row in limits:
                names = _row_names(row, self._by)
                self._peaks[names] = max(self._peaks.get(names, ZERO), row["share"])


def columns(by: Sequence[str]) -> list[str]:
    """List the keys of a row, in order. Every row has `server`, to say whose its credits are."""
    return list(dict.fromkeys([*by, "unit", *_FIGURES, *_CONVERSION, "server", "unmetered_runs"]))


def _row_names(fields: Mapping[str, Any], by: Sequence[str]) -> tuple[str, ...]:
    """Return what tells one row from another: the keys, the unit, and whose unit that is."""
    owner = fields["server"] if is_vendor_unit(fields["unit"]) else ""
    return (*[fields[key] or "" for key in by], fields["unit"], owner or "")


def _labels(names: tuple[str, ...], by: Sequence[str]) -> Row:
    *keys, unit, owner = names
    return {"unit": unit, "server": owner or None} | dict(zip(by, keys, strict=True))


def _add_sums(row: Row, sums: _Sums, unknown: int) -> None:
    figures: Row = {
        "spent": sums.declared + sums.settled,
        "calls": sums.calls,
        "refusals": sums.refusals,
        "unknown": unknown,
        "declared": sums.declared,
        "unmetered_runs": sums.unmetered_runs,
    }
    for name, figure in figures.items():
        row[name] = (row[name] or 0) + figure
    row["reported"] = _plus(row["reported"], sums.reported)
    row["balance_taken"] = _plus(row["balance_taken"], sums.taken)


def _conversion(total: Total) -> Row:
    servers = total.unconverted_servers
    is_partial = servers or total.is_unmetered
    return {
        "usd": None if is_partial and not total.usd else total.usd,  # 0 would read as free
        "unconverted": servers,
        "unconverted_spent": sum(total.unconverted.values(), ZERO),
    }


def _plus(total: Decimal | None, amount: Decimal | None) -> Decimal | None:
    return total if amount is None else (total or ZERO) + sane(amount)


def _bound(moment: datetime | None, otherwise: str) -> str:
    """Format a time for comparing with timestamps as text. The same instant sorts after it."""
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat() if moment else otherwise
