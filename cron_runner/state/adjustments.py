"""The operator's own entries in the ledger: `adjust` changes spend, and `grant` raises budgets."""

import getpass
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from cron_runner.config.errors import ConfigError
from cron_runner.config.plan import KnownTerms
from cron_runner.log.events import LogError, new_run_id, timestamp
from cron_runner.log.writer import Log, open_log
from cron_runner.spend.adjustments import Spend, by_slice, take
from cron_runner.spend.amounts import USD, ZERO, plain
from cron_runner.spend.budgets import Budget
from cron_runner.spend.spelling import suggestion
from cron_runner.spend.terms import MODEL, Terms
from cron_runner.state.directory import StateDir
from cron_runner.store import charges
from cron_runner.store.engine import StoreError

ADJUSTMENT = "adjustment"
"""The `tool` of an adjustment's event."""


class Entry(Struct, frozen=True):
    """What the operator asked for."""

    job: str | None
    server: str | None
    amount: Decimal
    reason: str


def _operator() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


@contextmanager
def editing(state: StateDir, job: str | None) -> Iterator[Log]:
    """Open a log for an operator's command. What it logs takes effect when the block ends."""
    log = open_log(state.logs, job or "", new_run_id(), state.secrets, lambda *_: None)
    try:
        with state.replay.transaction():
            yield log
            log.flush()
    except LogError as error:
        raise StoreError(str(error)) from None


class Adjuster:
    """Logs adjustments and grants. `budgets` are all of the home's."""

    def __init__(self, state: StateDir, budgets: Sequence[Budget]) -> None:
        self._state = state
        self._budgets = budgets
        self._known = KnownTerms(state.home)
        self._now = datetime.now(UTC)

    def adjust(self, entry: Entry) -> None:
        """Add to a server's spend now, or take from the spend that it has."""
        with editing(self._state, entry.job) as log:
            terms = self._terms(entry.job, entry.server)
            if entry.amount > 0:
                usd = terms.in_usd(entry.amount)
                parts = [Spend(entry.job or "", self._now, entry.amount, usd)]
            else:
                found = self._find(-entry.amount, entry.job, terms, covering=terms)
                parts = [each.part(-each.cost) for each in found]
            self._write(log, entry, [(terms, part) for part in parts])

    def move(self, entry: Entry, from_job: str | None, from_server: str | None) -> None:
        """Carry spend over from an old name to a new one. It keeps its dates."""
        with editing(self._state, entry.job) as log:
            old_job = from_job or entry.job
            old = self._terms(old_job, from_server or entry.server)
            new = self._terms(entry.job, entry.server)
            if new.unit != old.unit:
                raise ConfigError.in_option(
                    "--server", f"counts {new.unit}, and the spend is in {old.unit}"
                )
            parts = []
            for each in self._find(entry.amount, old_job, old, covering=new):
                moved = replace(each, job=entry.job or each.job)
                parts += [(old, each.part(-each.cost)), (new, moved)]
            self._write(log, entry, parts)

    def grant(self, entry: Entry) -> None:
        """Raise the budgets of exactly this job and server, until each of them resets."""
        periodic = [budget for budget in self._budgets if budget.is_periodic]
        raised = [each for each in periodic if (each.job, each.server) == (entry.job, entry.server)]
        if not raised:
            choices = "; ".join(dict.fromkeys(map(_grant_flags, periodic)))
            remedy = f"give one of these: {choices}" if choices else "the home has none that resets"
            raise ConfigError.in_option("grant", f"no budget has this job and server; {remedy}")
        with editing(self._state, entry.job) as log:
            fields = {"server": entry.server, "amount": entry.amount, "unit": raised[0].unit}
            log.info("budget_granted", **fields, reason=entry.reason, by=_operator())

    def _terms(self, job: str | None, server: str | None) -> Terms:
        """Find the server's terms or, for a name that is gone, what the store remembers of them."""
        assert server
        spent = charges.all_spenders(self._state.store)
        jobs = {*self._state.home.job_files, *(each.job for each in spent)}
        if job and job not in jobs:
            raise ConfigError.in_option("--job", f"there is no job '{job}'{suggestion(job, jobs)}")
        if server == MODEL:
            return Terms(MODEL, USD, usd_per_unit=Decimal(1))
        for owner in [job] if job else ["", *self._state.home.job_files]:
            if terms := self._known.find(owner, server):
                return terms
        for each in spent:
            if each.server == server and job in (None, each.job):
                return Terms(server, each.unit)
        names = {*self._state.home.catalog.layers, *(each.server for each in spent)} - {server}
        owner = f"job '{job}'" if job else "the home"
        raise ConfigError.in_option(
            "--server", f"{owner} has no server '{server}'{suggestion(server, names)}"
        )

    def _find(self, amount: Decimal, job: str | None, terms: Terms, covering: Terms) -> list[Spend]:
        """Find `amount` in the longest current period that counts it, or else in this month."""
        budgets = [each for each in self._budgets if each.covers(terms) or each.covers(covering)]
        budgets = [each for each in budgets if each.job in (None, job)] or budgets
        month = Budget(ZERO, "month", self._state.budget_zone())
        periods = [each.period(self._now) for each in budgets if each.is_periodic]
        start = min(period.start for period in periods or [month.period(self._now)] if period)
        rows = charges.spent_since(self._state.store, start, job, terms.server)
        slices = by_slice(Spend(row.job, row.at, row.cost, row.usd) for row in rows)
        spent = sum((each.cost for each in slices), ZERO)
        if amount > spent:
            raise ConfigError.in_option(
                "--amount",
                f"{plain(amount)} is more than the {plain(spent)} {terms.unit} spent there since "
                f"{start.astimezone(month.zone):%Y-%m-%d %H:%M}; a period cannot go below 0",
            )
        return take(amount, slices)

    def _write(self, log: Log, entry: Entry, parts: Sequence[tuple[Terms, Spend]]) -> None:
        for number, (terms, part) in enumerate(parts, start=1):
            log.info(
                "call_settled",
                job=part.job,
                server=terms.server,
                tool=ADJUSTMENT,
                call_id=f"a{number}",
                cost=part.cost,
                unit=terms.unit,
                **({} if part.usd is None else {"usd": part.usd}),
                charged_at=timestamp(part.at),
                reason=entry.reason,
                by=_operator(),
            )


def _grant_flags(budget: Budget) -> str:
    flags = {"--job": budget.job, "--server": budget.server}
    return " ".join(f"{flag} {name}" for flag, name in flags.items() if name) or "neither flag"
