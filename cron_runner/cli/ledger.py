"""Commands about budgets: `budgets`, `adjust` and `grant`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import click

from cron_runner.cli import common
from cron_runner.cli.output import bar, local_time, print_json, print_table
from cron_runner.spend.amounts import ZERO

if TYPE_CHECKING:
    from cron_runner.spend.budgets import Budget
    from cron_runner.state.directory import StateDir

MOST_REASON = 500


def _signed_amount(text: str) -> Decimal:
    from cron_runner.config.parse.values import amount

    try:
        number = amount(text.strip().removeprefix("-"))
    except ValueError:
        number = ZERO
    if not number:
        raise ValueError(f"write a number other than 0, such as 200 or -0.05, not {text!r}")
    return -number if text.strip().startswith("-") else number


def _reason(text: str) -> str:
    if not 0 < len(text.strip()) <= MOST_REASON:
        raise ValueError(f"say why, in at most {MOST_REASON} characters")
    return text.strip().encode(errors="replace").decode()


_reason_option = click.option("--reason", type=_reason, required=True, help="Why, for the audit.")


@click.command()
@common.json_option
@common.home_option
def budgets(as_json: bool) -> None:
    """Show each budget: how much is used, what is left, and when it resets."""
    from cron_runner.entry import open_state

    with common.open_home() as home:
        home.require_jobs_folder()
        with open_state(home) as state:
            _print_budgets(state, _all_budgets(state), as_json)


@click.command()
@click.option("--job", metavar="NAME", shell_complete=common.complete_job, help="Whose spend.")
@click.option("--server", metavar="NAME", required=True, help="The server, or `model`.")
@click.option("--amount", type=_signed_amount, required=True, help="Signed, in the server's unit.")
@click.option("--from-job", metavar="NAME", help="Move the amount from this old job name.")
@click.option("--from-server", metavar="NAME", help="Move the amount from this old server name.")
@_reason_option
@common.home_option
def adjust(
    job: str | None,
    server: str,
    amount: Decimal,
    from_job: str | None,
    from_server: str | None,
    reason: str,
) -> None:
    """Correct what was spent, such as after a mistyped price. No period goes below 0."""
    from cron_runner.entry import open_state
    from cron_runner.state.adjustments import Adjuster, Entry, operator_name

    entry = Entry(job, server, amount, reason, operator_name())
    if (from_job or from_server) and amount < 0:
        raise click.BadParameter("write the amount to move, above 0", param_hint="--amount")
    with common.open_home() as home:
        home.require_jobs_folder()
        with open_state(home) as state:
            found = _all_budgets(state)
            if from_job or from_server:
                Adjuster(state, found).move(entry, from_job, from_server)
            else:
                Adjuster(state, found).adjust(entry)
            click.echo("Adjusted.")
            if found := [b for b in found if b.job in (None, job) and b.server in (None, server)]:
                _print_budgets(state, found)


@click.command()
@click.option(
    "--job", metavar="NAME", shell_complete=common.complete_job, help="For its own budget."
)
@click.option("--server", metavar="NAME", help="Default: the USD budgets.")
@click.option("--amount", type=_signed_amount, required=True, help="In the budget's unit.")
@_reason_option
@common.home_option
def grant(job: str | None, server: str | None, amount: Decimal, reason: str) -> None:
    """Raise budgets until they reset. No total changes."""
    from cron_runner.entry import open_state
    from cron_runner.state.adjustments import Adjuster, Entry, operator_name

    entry = Entry(job, server, amount, reason, operator_name())
    if amount < 0:
        raise click.BadParameter("write an amount above 0", param_hint="--amount")
    with common.open_home() as home:
        home.require_jobs_folder()
        with open_state(home) as state:
            found = _all_budgets(state)
            Adjuster(state, found).grant(entry)
            click.echo("Granted.")
            _print_budgets(
                state, [each for each in found if (each.job, each.server) == (job, server)]
            )


def _all_budgets(state: "StateDir") -> list["Budget"]:
    from cron_runner.config.check import all_budgets

    found = list(all_budgets(state.home))
    state.replay.catch_up()
    return state.in_budget_zone(found)


def _print_budgets(state: "StateDir", found: Sequence["Budget"], as_json: bool = False) -> None:
    from cron_runner.config.known_terms import KnownTerms
    from cron_runner.store.charges import Charges

    charges, now = Charges(state.store, KnownTerms(state.home).usd_rate), datetime.now(UTC)
    standings = [charges.standing(budget, now) for budget in found]
    rows: list[dict[str, Any]] = [
        {"job": each.budget.job, "server": each.budget.server, "per": each.budget.per}
        | {"unit": each.budget.unit, "limit": each.limit, "granted": each.granted}
        | {"used": each.spent, "adjusted": each.adjusted}
        | {"left": max(each.left, ZERO), "resets_at": each.resets_at}
        for each in standings
    ]
    if as_json:
        return print_json(rows)
    if not rows:
        return click.echo("There are no budgets. Add `budgets` to config.yaml or to a job.")
    cells = [
        [
            each.budget.describe(),
            each.granted or None,
            row["used"],
            each.adjusted or None,
            row["left"],
            bar(each.spent, each.limit),
            local_time(each.resets_at, each.budget.zone) or "each run",
        ]
        for each, row in zip(standings, rows, strict=True)
    ]
    figures = ["Granted", "Used", "Adjusted by", "Left"]
    print_table(["Budget", *figures, "", "Resets"], cells, numbers=figures)


COMMANDS = [budgets, adjust, grant]
