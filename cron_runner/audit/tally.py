"""Adds events up. Spend is the sum of `cost` over `call_charged` and `call_settled`."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from operator import attrgetter
from typing import Any, Literal

import msgspec

from cron_runner.audit.reader import UNDECODABLE, Event
from cron_runner.spend.amounts import TOO_LARGE, ZERO
from cron_runner.spend.terms import MODEL

KEYS = ("job", "server", "tool", "day", "run")

Row = dict[str, Any]
Detail = Literal["refusals", "endings", "peaks"]


@dataclass(frozen=True)
class Scope:
    since: datetime | None = None
    until: datetime | None = None
    jobs: Sequence[str] = ()
    servers: Sequence[str] = ()

    def select(self, events: list[Event]) -> list[Event]:
        """A settlement and an outcome count when their charge does."""
        if self.since or self.until:
            first, last = _bound(self.since, ""), _bound(self.until, "~")
            events = [
                each for each in events if first <= (each.charged_at or each.timestamp) < last
            ]
        if self.jobs:
            events = [each for each in events if each.job in self.jobs]
        if self.servers:
            events = [each for each in events if each.server in self.servers or not each.server]
        return events


class Account(msgspec.Struct):
    spent: Decimal
    spend_limit: Decimal | None
    unit: str


@dataclass(slots=True)
class _Sums:
    declared: Decimal = ZERO
    settled: Decimal = ZERO
    calls: int = 0
    refusals: int = 0
    reported: Decimal | None = None
    taken: Decimal | None = None


class Tally:
    """Always by job, server and tool; by day and by run only if `by` asks, as they cost more."""

    def __init__(self, by: Sequence[str], keeps: Collection[Detail] = ()) -> None:
        self.refusals: list[Row] = []
        self.endings: list[Row] = []
        """One for each limited server of each finished run."""
        self.peaks: dict[tuple[str, ...], Decimal] = {}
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
                found.declared += _sane(event.cost)
            elif kind == "call_finished":
                if event.outcome != "unknown":
                    known.append(group(event))
            elif kind == "call_settled":
                found = sums[group(event)]
                found.settled += _sane(event.cost)
                found.reported = _plus(found.reported, event.reported)
            elif kind == "call_refused":
                sums[group(event)].refusals += 1
            elif kind == "balance_read" and event.taken is not None:
                found = sums[group(event)]
                found.taken = _plus(found.taken, event.taken)
        self._known.update(known)

    def rows(self, by: Sequence[str]) -> list[Row]:
        """Units are never added together."""
        known: Counter[tuple[Any, ...]] = Counter()
        for group, count in self._known.items():
            known[group[:-1]] += count  # an outcome names no unit
        positions = [*(self._keys.index(key) for key in by), -1]
        rows: dict[tuple[str, ...], Row] = {}
        for group, sums in self._sums.items():
            finished = min(known[group[:-1]], sums.calls)
            known[group[:-1]] -= finished
            names = tuple(group[position] or "" for position in positions)
            row = rows.setdefault(names, dict(zip([*by, "unit"], names, strict=True)))
            figures = {
                "spent": sums.declared + sums.settled,
                "calls": sums.calls,
                "refusals": sums.refusals,
                "unknown": sums.calls - finished,
                "declared": sums.declared,
            }
            for name, figure in figures.items():
                row[name] = row.get(name, 0) + figure
            row["reported"] = _plus(row.get("reported"), sums.reported)
            row["balance_taken"] = _plus(row.get("balance_taken"), sums.taken)
        return [rows[names] for names in sorted(rows)]

    def _keep_details(self, events: Sequence[Event]) -> None:
        if "refusals" in self._keeps:
            self.refusals += [_refusal(each) for each in events if each.event == "call_refused"]
        endings = (row for each in events if each.event == "run_finished" for row in _endings(each))
        if "endings" in self._keeps:
            self.endings += endings
        elif "peaks" in self._keeps and "tool" not in self._by:  # a tool has no limit
            for ending in endings:
                row = tuple(ending[key] for key in [*self._by, "unit"])
                self.peaks[row] = max(self.peaks.get(row, ZERO), ending["share"])


def has_vendor_figures(row: Row) -> bool:
    return row["server"] != MODEL and (row["reported"], row["balance_taken"]) != (None, None)


def _origin(event: Event) -> Row:
    return {"timestamp": event.timestamp, "job": event.job, "run": event.run_id}


def _refusal(event: Event) -> Row:
    return _origin(event) | {
        "server": event.server,
        "tool": event.tool,
        "reason": event.reason,
        "cost": _sane(event.cost),
        "spent": _sane(_decode(event.spent, Decimal)),
        "spend_limit": _sane(_decode(event.spend_limit, Decimal)) or None,
        "unit": event.unit,
    }


def _endings(event: Event) -> Iterator[Row]:
    for server, account in (_decode(event.spend, dict[str, Account]) or {}).items():
        if limit := _sane(account.spend_limit):
            spent = _sane(account.spent)
            ending = {"day": event.timestamp[:10], "status": event.status, "server": server}
            figures = {"spent": spent, "spend_limit": limit, "unit": account.unit}
            yield _origin(event) | ending | figures | {"share": spent / limit}


def _decode(raw: msgspec.Raw, kind: Any) -> Any:
    try:
        return msgspec.json.decode(raw, type=kind)
    except UNDECODABLE:
        return None


def _sane(amount: Decimal | None) -> Decimal:
    return amount if amount and amount.is_finite() and amount.copy_abs() < TOO_LARGE else ZERO


def _plus(total: Decimal | None, amount: Decimal | None) -> Decimal | None:
    return total if amount is None else (total or ZERO) + _sane(amount)


def _bound(moment: datetime | None, otherwise: str) -> str:
    """UTC timestamps sort as text. Any suffix on the same instant sorts after this."""
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat() if moment else otherwise
