"""Finds spend that a budget no longer counts, because its job or server was renamed."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from cron_runner.config.plan import KnownTerms
from cron_runner.spend.amounts import plain
from cron_runner.spend.budgets import Budget
from cron_runner.store.charges import Charges, Spender, all_spenders


class Orphan(Struct, frozen=True):
    """Spend in a budget's current period, under a name that is gone."""

    spender: Spender
    spent: Decimal
    budget: Budget
    job: str
    server: str
    """With `job`, where the spend would go."""

    @property
    def figures(self) -> dict[str, object]:
        old = self.spender
        return {"old_job": old.job, "server": old.server, "spent": self.spent, "unit": old.unit}

    @property
    def message(self) -> str:
        old = self.spender
        words = ["cron-runner", "adjust", *(["--job", self.job] if self.job else [])]
        words += ["--server", self.server, "--amount", plain(self.spent)]
        gone = []
        if old.job != self.job:
            gone.append(f"job '{old.job}'")
            words += ["--from-job", old.job]
        if old.server != self.server:
            gone.append(f"server '{old.server}'")
            words += ["--from-server", old.server]
        return (
            f"The budget of {self.budget.describe()} does not count {plain(self.spent)} {old.unit} "
            f"spent this {self.budget.per} under {' and '.join(gone)}, which the home no longer "
            f"has. If that was a rename, run: {shlex.join([*words, '--reason', 'renamed'])}"
        )


def find_orphans(
    budgets: Sequence[Budget], known: KnownTerms, charges: Charges, now: datetime
) -> list[Orphan]:
    """Return the largest amount for each old name, with the budget that lost it."""
    spenders = all_spenders(charges.store) if budgets else []
    found = (
        each for budget in budgets for each in _orphans_of(budget, spenders, known, charges, now)
    )
    by_size = sorted(found, key=lambda each: each.spent)
    return list({each.spender: each for each in by_size}.values())


def _orphans_of(
    budget: Budget, spenders: Sequence[Spender], known: KnownTerms, charges: Charges, now: datetime
) -> Iterator[Orphan]:
    if not (period := budget.period(now)):
        return
    counted = [each for each in spenders if _counts(budget, each)]
    # A name that went on spending after the new one began is another job's, and no old name.
    first_at = min((each.first_at for each in counted), default=now.timestamp())
    for old in spenders:
        if _counts(budget, old) or old.last_at < period.start.timestamp():
            continue
        job, server = budget.job or old.job, budget.server or old.server
        if job != old.job and (known.has_job(old.job) or not old.job):
            continue
        if old.last_at > first_at or (budget.server and old.unit != budget.unit):
            continue
        if server != old.server and known.has_server(old.job, old.server):
            continue
        its_own = replace(budget, job=old.job, server=old.server)
        spent = charges.standing(its_own, now).spent
        if spent > 0 and known.has_server(job, server):
            yield Orphan(old, spent, budget, job, server)


def _counts(budget: Budget, spender: Spender) -> bool:
    return budget.job in (None, spender.job) and budget.server in (None, spender.server)
