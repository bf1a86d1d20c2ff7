"""The operator's commands that write to the log: `adjust`, `grant`, `pause` and `unpause`."""

from decimal import Decimal
from typing import TYPE_CHECKING

import click

from cron_runner.cli import common
from cron_runner.cli.reports import _all_budgets, _print_budgets
from cron_runner.spend.amounts import ZERO

if TYPE_CHECKING:
    from cron_runner.config.home import Home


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


_job_or_all = click.argument(
    "name", metavar="[JOB]", required=False, shell_complete=common.complete_job
)
_all_option = click.option("--all", "every_job", is_flag=True, help="Every job.")


@click.command()
@_job_or_all
@_all_option
@common.home_option
def pause(name: str | None, every_job: bool) -> None:
    """Stop a job from running. A live run ends before its next paid call."""
    from cron_runner.entry import open_state
    from cron_runner.state.adjustments import editing

    with common.open_home(name) as home:
        target = _target(home, name, every_job)
        with open_state(home) as state, editing(state, target) as log:
            log.info("job_paused", reason="by `cron-runner pause`")
    click.echo(f"Paused {target or 'every job'}.")


@click.command()
@_job_or_all
@_all_option
@common.home_option
def unpause(name: str | None, every_job: bool) -> None:
    """Let a paused job run again. The slots that it sat out are not caught up."""
    from cron_runner.entry import open_state
    from cron_runner.state.adjustments import editing
    from cron_runner.store import pauses

    with common.open_home(name) as home:
        target = _target(home, name, every_job)
        with open_state(home) as state:
            with editing(state, target) as log:
                log.info("job_unpaused")
            if pauses.why_paused(state.store, target):
                raise common.Failure("every job is paused; lift that with `unpause --all`", 1)
    click.echo(f"Unpaused {target or 'every job'}.")


def _target(home: "Home", name: str | None, every_job: bool) -> str:
    from cron_runner.store.pauses import EVERY_JOB

    if bool(name) == every_job:
        raise click.UsageError("Give either a JOB or --all.")
    if not name:
        home.require_jobs_folder()  # pausing the wrong home must not look like success
    return home.job(name).name if name else EVERY_JOB


COMMANDS = [adjust, grant, pause, unpause]
