"""Adds events up. Spend is the sum of `cost` over `call_charged` and `call_settled`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from fnmatch import fnmatchcase
from operator import attrgetter, itemgetter
from typing import Any, Literal

from msgspec import Struct

from cron_runner.audit.listings import Row, adjustment_row, limited_spend, refusal_row, sane
from cron_runner.audit.tags import RunTags
from cron_runner.log.reader import Event
from cron_runner.spend.amounts import USD, ZERO
from cron_runner.spend.terms import MODEL
from cron_runner.spend.totals import Total, is_vendor_unit

KEYS = ("job", "server", "tool", "day", "month", "run", "item")
TAG = "tag:"
"""The start of a key that names a tag."""
NO_JOB = "(no job)"
"""How a report names the job of an adjustment that has none."""

_FIGURES = ["spent", "calls", "refusals", "unknown", "declared", "reported", "balance_taken"]
_CONVERSION = ["usd", "unconverted", "unconverted_spent"]

_FIELDS = {"day": "timestamp", "month": "timestamp", "run": "run_id"}
"""The event's field for each key that is not named like it."""

Detail = Literal["refusals", "adjustments", "peaks"]
Group = tuple[Any, ...]
"""An event's value for each key of a tally. The last two are its server and its unit."""


class Scope(Struct, frozen=True):
    since: datetime | None = None
    until: datetime | None = None
    jobs: Sequence[str] = ()
    """Names or globs."""
    servers: Sequence[str] = ()

    def select(self, events: list[Event]) -> list[Event]:
        """Keep the events in scope. Settlements, adjustments and outcomes go by `charged_at`."""
        if self.since or self.until:
            first, last = _bound(self.since, ""), _bound(self.until, "~")
            events = [
                each for each in events if first <= (each.charged_at or each.timestamp) < last
            ]
        if self.jobs:
            jobs = set(filter(self._has_job, {each.job for each in events}))
            events = [each for each in events if each.job in jobs]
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

    def _has_job(self, job: str) -> bool:
        if job in self.jobs:
            return True
        return bool(job) and any(fnmatchcase(job, pattern) for pattern in self.jobs)


class _Sums(Struct, gc=False):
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

    def add_to(self, total: Total, group: Group) -> None:
        total.usd += self.usd
        if self.unmetered_runs:
            total.is_unmetered = True
        if self.without_usd:
            total.add(group[-2] or "", self.without_usd, group[-1])


class Tally:
    """Sums events by job, server and tool, and by the other keys (which cost more) if `by` asks."""

    def __init__(self, by: Sequence[str], keeps: Collection[Detail] = ()) -> None:
        self.refusals: list[Row] = []
        self.adjustments: list[Row] = []
        """Grants too."""
        self.tags = RunTags([key.removeprefix(TAG) for key in by if key.startswith(TAG)])
        """It must learn from all events, also from those that are out of scope."""
        self._keeps = set(keeps)
        if "tool" in by or "item" in by:  # neither has a limit of its own
            self._keeps.discard("peaks")
        always = ["job", "tool", "server", "unit"]
        keys = [*(key for key in by if key in KEYS and key not in always), *always]
        self._keys = [*(key for key in by if key.startswith(TAG)), *keys]
        self._group = self._grouping(keys)
        self._sums: defaultdict[Group, _Sums] = defaultdict(_Sums)
        self._known: Counter[Group] = Counter()
        self._peaks: dict[Group, Decimal] = {}
        """The largest share of a limit that one run used."""

    def add(self, events: list[Event]) -> None:
        self._keep_listings(events)
        if "day" in self._keys or "month" in self._keys:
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
        if "peaks" in self._keeps:
            self._keep_peaks(events)

    def rows(self, by: Sequence[str]) -> list[Row]:
        """Sum by the given keys. Each unit, and each server's credits, has rows of its own."""
        known: defaultdict[Group, int] = defaultdict(int)
        for group, count in self._known.items():
            known[self._resolve(group)[:-1]] += count  # an outcome names no unit
        names_of = self._naming(by)
        parts: defaultdict[tuple[str, ...], list[tuple[Group, _Sums]]] = defaultdict(list)
        for group, sums in self._sums.items():
            resolved = self._resolve(group)
            parts[names_of(resolved)].append((resolved, sums))
        peaks: dict[tuple[str, ...], Decimal] = {}
        for group, share in self._peaks.items():
            names = names_of(self._resolve(group))
            peaks[names] = max(peaks.get(names, ZERO), share)
        rows = []
        for names in sorted(parts):
            rows.append(_row(by, names, parts.pop(names), known))
            if "peaks" in self._keeps:
                rows[-1]["peak"] = peaks.get(names)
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

    def _grouping(self, keys: Sequence[str]) -> Callable[[Event], Group]:
        fields = attrgetter(*(_FIELDS.get(key, key) for key in keys))
        if not self.tags.names:
            return fields
        return lambda event: (self.tags.label(event), *fields(event))

    def _resolve(self, group: Group) -> Group:
        """Fill in what is left until all is read: the values of the tags, and the month."""
        if self.tags.names:
            group = (*self.tags.values(group[0]), *group[1:])
        if "month" in self._keys:
            place = self._keys.index("month")
            group = (*group[:place], group[place][:7], *group[place + 1 :])
        return group

    def _naming(self, by: Sequence[str]) -> Callable[[Group], tuple[str, ...]]:
        """Return what tells one row from another: the keys, the unit, and whose unit that is."""
        pick = itemgetter(*map(self._keys.index, by), -1)

        def names_of(group: Group) -> tuple[str, ...]:
            owner = group[-2] if is_vendor_unit(group[-1]) else ""
            return (*[name or "" for name in pick(group)], owner or "")

        return names_of

    def _keep_listings(self, events: Sequence[Event]) -> None:
        if "refusals" in self._keeps:
            self.refusals += [refusal_row(each) for each in events if each.event == "call_refused"]
        if "adjustments" in self._keeps:
            by_operator = [each for each in events if each.by is not None]
            self.adjustments += filter(None, map(adjustment_row, by_operator))

    def _keep_peaks(self, events: Sequence[Event]) -> None:
        for event in [each for each in events if each.event == "run_finished"]:
            for server, account, share in limited_spend(event):
                event.server, event.unit = server, account.unit
                group = self._group(event)
                self._peaks[group] = max(self._peaks.get(group, ZERO), share)


def columns(by: Sequence[str]) -> list[str]:
    """List the keys of a row, in order. Every row has `server`, to say whose its credits are."""
    return list(dict.fromkeys([*by, "unit", *_FIGURES, *_CONVERSION, "server", "unmetered_runs"]))


def _row(
    by: Sequence[str],
    names: tuple[str, ...],
    parts: list[tuple[Group, _Sums]],
    known: defaultdict[Group, int],
) -> Row:
    """Add up the parts of one row, and take their calls out of those with a `known` outcome."""
    whole, total, unknown = _Sums(), Total(), 0
    for group, sums in parts:
        finished = min(known[group[:-1]], sums.calls)
        known[group[:-1]] -= finished
        unknown += sums.calls - finished
        whole.declared += sums.declared
        whole.settled += sums.settled
        whole.calls += sums.calls
        whole.refusals += sums.refusals
        whole.unmetered_runs += sums.unmetered_runs
        whole.reported = _plus(whole.reported, sums.reported)
        whole.taken = _plus(whole.taken, sums.taken)
        sums.add_to(total, group)
    unconverted = total.unconverted
    is_partial = unconverted or total.is_unmetered
    row: Row = dict(zip(by, names, strict=False))
    row |= {
        "unit": names[-2],
        "spent": whole.declared + whole.settled,
        "calls": whole.calls,
        "refusals": whole.refusals,
        "unknown": unknown,
        "declared": whole.declared,
        "reported": whole.reported,
        "balance_taken": whole.taken,
        "usd": None if is_partial and not total.usd else total.usd,  # 0 would read as free
        "unconverted": [server for server, _ in unconverted],
        "unconverted_spent": sum(unconverted.values(), ZERO),
        "server": row.get("server", names[-1] or None),
        "unmetered_runs": whole.unmetered_runs,
    }
    return row


def _plus(total: Decimal | None, amount: Decimal | None) -> Decimal | None:
    return total if amount is None else (total or ZERO) + sane(amount)


def _bound(moment: datetime | None, otherwise: str) -> str:
    """Format a time for comparing with timestamps as text. The same instant sorts after it."""
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat() if moment else otherwise
