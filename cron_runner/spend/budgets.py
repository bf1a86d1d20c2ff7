"""Limits that hold across runs, and the calendar periods that they cover."""

from calendar import monthrange
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct

from cron_runner.spend.amounts import USD, ZERO, plain
from cron_runner.spend.ledger import fits_in
from cron_runner.spend.terms import Terms

Per = Literal["item", "run", "hour", "day", "week", "month"]

WARNING_SHARE = Decimal("0.8")


class Period(Struct, frozen=True):
    start: datetime
    end: datetime


class Budget(Struct, frozen=True):
    limit: Decimal
    per: Per
    zone: tzinfo = UTC
    server: str | None = None
    """None counts USD: the model, and every server with a USD value."""
    job: str | None = None
    """None counts all jobs together."""
    unit: str = USD
    resets_on: int = 1

    @property
    def is_periodic(self) -> bool:
        return self.per not in ("item", "run")

    def covers(self, terms: Terms) -> bool:
        return self.server == terms.server if self.server else bool(terms.usd_per_unit)

    def share(self, cost: Decimal, terms: Terms) -> Decimal:
        """Convert a cost on a covered server to this budget's unit."""
        return cost if self.server else cost * (terms.usd_per_unit or 0)

    def period(self, moment: datetime) -> Period | None:
        """The period that holds `moment`. A budget for each run or item has none."""
        local = moment.astimezone(self.zone)
        today = local.date()
        match self.per:
            case "item" | "run":
                return None
            case "hour":
                start = local.replace(minute=0, second=0, microsecond=0).astimezone(UTC)
                return Period(start, start + timedelta(hours=1))
            case "day":
                days = today, today + timedelta(days=1)
            case "week":
                monday = today - timedelta(days=today.weekday())
                days = monday, monday + timedelta(weeks=1)
            case "month":
                month = today.year * 12 + today.month - 1
                if today < self._reset_day(month):
                    month -= 1
                days = self._reset_day(month), self._reset_day(month + 1)
        return Period(*(datetime.combine(day, time(), self.zone).astimezone(UTC) for day in days))

    def describe(self) -> str:
        scope = f" on '{self.server}'" if self.server else ""
        owner = f"job '{self.job}'" if self.job else "all jobs"
        return f"{plain(self.limit)} {self.unit} per {self.per}{scope} for {owner}"

    def _reset_day(self, months_since_year_zero: int) -> date:
        year, month = divmod(months_since_year_zero, 12)
        return date(year, month + 1, min(self.resets_on, monthrange(year, month + 1)[1]))


class BudgetStatus(Struct, frozen=True):
    """How much of a budget is used in the current period."""

    budget: Budget
    spent: Decimal
    period: Period | None
    granted: Decimal = ZERO
    """What `cron-runner grant` has added to the limit for this period."""
    adjusted: Decimal = ZERO
    """The part of `spent` that `cron-runner adjust` has added."""

    @property
    def limit(self) -> Decimal:
        return self.budget.limit + self.granted

    @property
    def left(self) -> Decimal:
        return self.limit - self.spent

    def is_for(self, moment: datetime) -> bool:
        """Whether spend at this time counts here."""
        return not self.period or self.period.start <= moment < self.period.end

    def fits(self, cost: Decimal, terms: Terms) -> bool:
        """Whether a paid call on this server fits under the budget."""
        return not self.budget.covers(terms) or fits_in(self.left, self.budget.share(cost, terms))

    def describe(self) -> str:
        raised = f", raised to {plain(self.limit)}" if self.granted else ""
        return self.budget.describe() + raised

    @property
    def figures(self) -> dict[str, Any]:
        """The budget's fields in a log event."""
        return {
            "budget": self.budget.describe(),
            "resets_at": self.resets_at.isoformat() if self.resets_at else None,
            "spent": self.spent,
            "spend_limit": self.limit,
            "unit": self.budget.unit,
        }

    @property
    def room(self) -> dict[str, Any]:
        """What the log says of it beside a refusal, which is enough to work out a grant."""
        figures = {key: self.figures[key] for key in ("spend_limit", "resets_at")}
        return {"job": self.budget.job, "server": self.budget.server, "left": self.left, **figures}

    @property
    def resets_at(self) -> datetime | None:
        return self.period.end.astimezone(self.budget.zone) if self.period else None


# The most periods that one calendar month can touch. A clock change adds an hour.
_PERIODS_IN_A_MONTH = {"hour": 31 * 24 + 1, "day": 31, "week": 6, "month": 1}


def max_per_run(
    terms: Terms, budgets: Sequence[Budget], declared: Decimal | None, items: int | None = 1
) -> Decimal | None:
    """Return the most that a run can spend. `declared` is the sum of its steps' prices, if any.

    `items` is None where their number is not known.
    """
    bounds = [declared, terms.limit]
    for budget in budgets:
        times = items if budget.per == "item" else 1
        if times is not None and (ceiling := _ceiling(budget, terms)) is not None:
            bounds.append(ceiling * times)
    return _least(bounds)


def max_per_month(
    terms: Terms, budgets: Sequence[Budget], per_run: Decimal | None, runs: int
) -> Decimal | None:
    bounds = [None if per_run is None else per_run * runs]
    for budget in budgets:
        ceiling = _ceiling(budget, terms)
        if ceiling is not None and budget.is_periodic:
            # A budget that resets in mid-month has two periods in each calendar month.
            periods = _PERIODS_IN_A_MONTH[budget.per] if budget.resets_on == 1 else 2
            bounds.append(ceiling * periods)
    return _least(bounds)


def _ceiling(budget: Budget, terms: Terms) -> Decimal | None:
    """The budget's limit in the server's own unit."""
    if not budget.covers(terms):
        return None
    return round(budget.limit / budget.share(Decimal(1), terms), 6)


def _least(bounds: Iterable[Decimal | None]) -> Decimal | None:
    return min((bound for bound in bounds if bound is not None), default=None)
