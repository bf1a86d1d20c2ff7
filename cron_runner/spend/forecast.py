"""The most that a job can spend on one server. None stands for unbounded."""

from collections.abc import Iterable, Sequence
from decimal import Decimal

from cron_runner.spend.budgets import Budget
from cron_runner.spend.terms import Terms

# The most periods that one calendar month can touch. A clock change adds an hour.
_PERIODS_IN_A_MONTH = {"hour": 31 * 24 + 1, "day": 31, "week": 6, "month": 1}


def max_per_run(
    terms: Terms, budgets: Sequence[Budget], declared: Decimal | None
) -> Decimal | None:
    """Return the most that a run can spend. `declared` is the sum of its steps' prices, if any."""
    return _least([declared, terms.limit, *(_ceiling(budget, terms) for budget in budgets)])


def max_per_month(
    terms: Terms, budgets: Sequence[Budget], per_run: Decimal | None, runs: int
) -> Decimal | None:
    bounds = [None if per_run is None else per_run * runs]
    for budget in budgets:
        ceiling = _ceiling(budget, terms)
        if ceiling is not None and budget.per != "run":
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
