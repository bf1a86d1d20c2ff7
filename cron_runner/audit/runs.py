"""Follows the runs in a report: how each ended, and how near it came to its limits."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

from msgspec import Struct, field

from cron_runner.audit.listings import decode, limited_spend, sane, spent_and_limit
from cron_runner.log.reader import Event, Spend
from cron_runner.spend.amounts import plain
from cron_runner.spend.totals import Total

UNFINISHED = "unfinished"
_BAD_ENDS = (UNFINISHED, "interrupted", "timed_out", "failed")
_FOLLOWED = {"run_started", "call_charged", "call_settled", "call_refused", "limit_passed"}


class End(Struct, frozen=True):
    status: str = UNFINISHED
    error: str = ""
    limits: Sequence[tuple[str, Spend, Decimal]] = ()


class Run(Struct):
    id: str
    job: str
    timestamp: str
    """Of its first event in the report."""
    total: Total = field(default_factory=Total)
    end: End = End()
    refused_on: tuple[str | None, ...] = ()
    """Servers."""
    passed: dict[str | None, str] = {}
    """By server or budget, each limit that it went over, in words."""

    @property
    def marks(self) -> list[str]:
        """Name what went wrong with it, if anything."""
        marks = ["overspent"] if self.passed else []
        if self.end.status in _BAD_ENDS:
            marks.append(self.end.status.replace("_", " "))
        return marks


class LimitUse(Struct, frozen=True):
    """What one run spent on a server where it had a limit."""

    run: Run
    server: str
    account: Spend
    share: Decimal

    @property
    def is_refused(self) -> bool:
        return self.server in self.run.refused_on


class Runs:
    def __init__(self, servers: Sequence[str]) -> None:
        """With `servers`, the limits on all others are left out."""
        self._servers = servers
        self._runs: dict[str, Run] = {}
        self._ends: dict[str, End] = {}

    def add_ends(self, events: Sequence[Event]) -> None:
        """Take these from events out of scope too, or a run that outlasts it would look killed."""
        for event in [each for each in events if each.event == "run_finished"]:
            limits = list(limited_spend(event))
            if self._servers:
                limits = [limit for limit in limits if limit[0] in self._servers]
            self._ends[event.run_id] = End(
                event.status, decode(event.error, str | None) or "", limits
            )

    def add(self, events: Sequence[Event]) -> None:
        for event in events:
            kind = event.event
            if kind not in _FOLLOWED or event.is_adjustment:
                continue
            if not (run := self._runs.get(event.run_id)):
                run = self._runs[event.run_id] = Run(event.run_id, event.job, event.timestamp)
            if kind in ("call_charged", "call_settled"):
                usd = None if event.usd is None else sane(event.usd)
                run.total.add(event.server or "", sane(event.cost), event.unit, usd)
            elif kind == "call_refused" and event.server not in run.refused_on:
                run.refused_on += (event.server,)
            elif kind == "limit_passed":
                _note_passed(run, event)
            elif event.unmetered:
                run.total.is_unmetered = True

    def finish(self) -> list[Run]:
        """Give each run its end, and return those that were not skipped, latest first."""
        for run in self._runs.values():
            run.end = self._ends.get(run.id, run.end)
            for server, account, share in run.end.limits:
                if share > 1:  # which an approval or a price above its quote can do
                    run.passed[server] = _over_limit(server, account)
        runs = [run for run in self._runs.values() if run.end.status != "skipped"]
        return sorted(runs, key=lambda run: run.timestamp, reverse=True)


def limit_use(runs: Sequence[Run]) -> list[tuple[LimitUse, list[LimitUse]]]:
    """Group by job and server, each group after its nearest run. The nearest of all comes first."""
    groups: defaultdict[tuple[str, str], list[LimitUse]] = defaultdict(list)
    for run in runs:
        for server, account, share in run.end.limits:
            groups[run.job, server].append(LimitUse(run, server, account, share))
    pairs = [(max(uses, key=lambda use: use.share), uses) for uses in groups.values()]
    return sorted(pairs, key=lambda pair: pair[0].share, reverse=True)


def _note_passed(run: Run, event: Event) -> None:
    spent, limit = spent_and_limit(event)
    if budget := decode(event.budget, str):
        run.passed[budget] = f"It took the budget of {budget} to {plain(spent)} {event.unit}."
    else:
        run.passed[event.server] = _over_limit(event.server, Spend(spent, event.unit, limit))


def _over_limit(server: str | None, account: Spend) -> str:
    spent, limit = plain(account.spent), plain(sane(account.spend_limit))
    return f"It spent {spent} {account.unit} on {server}, where its limit was {limit}."
