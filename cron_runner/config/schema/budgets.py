"""Entries under `budgets`, and the checks that each of them guards something."""

from collections.abc import Iterator, Mapping
from datetime import tzinfo
from typing import Annotated, Self

from pydantic import Field, model_validator

from cron_runner.config.errors import Problem
from cron_runner.config.parse.nodes import Node
from cron_runner.config.parse.settings import Settings
from cron_runner.config.parse.values import Amount, AnyCase, above_zero
from cron_runner.spend.amounts import USD
from cron_runner.spend.budgets import Budget, Per
from cron_runner.spend.spelling import suggestion
from cron_runner.spend.terms import MODEL, Terms


class BudgetEntry(Settings):
    never_empty = ("server", "limit", "per", "resets_on")

    server: str = ""
    limit: Annotated[
        Amount, above_zero("a limit of 0 guards nothing; raise it, or remove the budget")
    ]
    per: Annotated[Per, AnyCase]
    resets_on: Annotated[int, Field(ge=1, le=31)] = 1

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if "resets_on" in self.model_fields_set and self.per != "month":
            raise ValueError("`resets_on` is a day of the month, so it needs `per: month`")
        if "server" in self.model_fields_set and not self.server:
            raise ValueError("`server` is empty; name one, or remove the key to count USD")
        return self

    def budget(self, zone: tzinfo, job: str | None, servers: Mapping[str, Terms]) -> Budget:
        unit = servers[self.server].unit if self.server in servers else USD
        return Budget(self.limit, self.per, zone, self.server or None, job, unit, self.resets_on)


def server_problems(budget: Budget, node: Node, servers: Mapping[str, Terms]) -> Iterator[Problem]:
    """Yield a problem if the budget names a server that is unknown or free."""
    if budget.server in (None, MODEL):
        return
    if budget.server not in servers:
        owner = "this job" if budget.job else "config.yaml"
        hint = suggestion(budget.server, servers)
        yield node["server"].problem(f"{owner} has no server '{budget.server}'{hint}")
    elif not servers[budget.server].is_priced:
        yield node["server"].problem(f"'{budget.server}' has no prices; give it `tool_costs`")


def coverage_problems(
    budget: Budget, node: Node, terms: Terms, shared: Terms | None
) -> Iterator[Problem]:
    """Yield each way that a job's server evades the budget. `shared` is config.yaml's version."""
    if not budget.server and terms.is_priced and terms.usd_per_unit is None:
        yield node.problem(
            f"counts USD, but '{terms.server}' has no `usd_per_unit`; add it (0 exempts the server)"
        )
    elif not budget.job and shared and shared.is_priced and budget.covers(shared):
        same_rate = budget.server or terms.usd_per_unit == shared.usd_per_unit
        if not same_rate or (terms.prices, terms.unit) != (shared.prices, shared.unit):
            yield node.problem(
                f"is shared, so no job may change the prices or unit of '{terms.server}'; "
                "make the change in config.yaml"
            )
        for tool, forced in shared.forced.items():
            kept = terms.forced.get(tool, {})
            for path in (path for path in forced if kept.get(path, ...) != forced[path]):
                yield node.problem(
                    f"is shared, so no job may change '{'.'.join(path)}', which config.yaml forces "
                    f"on '{terms.server}/{tool}'; make the change in config.yaml"
                )
