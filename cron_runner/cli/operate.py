"""The operator's commands that write to the log: `adjust`, `grant`, `pause` and `unpause`."""

from decimal import Decimal

import click

from cron_runner import status
from cron_runner.cli import common
from cron_runner.cli.home import complete_job, open_home, open_state
from cron_runner.cli.reports import print_budgets
from cron_runner.config.home import Home
from cron_runner.config.parse.values import amount
from cron_runner.spend.amounts import ZERO
from cron_runner.state.adjustments import Adjuster, Entry, editing
from cron_runner.store import pauses

MAX_REASON_LENGTH = 500


def _signed_amount(text: str) -> Decimal:
    try:
        number = amount(text.strip().removeprefix("-"))
    except ValueError:
        number = ZERO
    if not number:
        raise ValueError(f"write a number other than 0, such as 200 or -0.05, not {text!r}")
    return -number if text.strip().startswith("-") else number


def _reason(text: str) -> str:
    if not 0 < len(text.strip()) <= MAX_REASON_LENGTH:
        raise ValueError(f"say why, in at most {MAX_REASON_LENGTH} characters")
    return text.strip().encode(errors="replace").decode()


_reason_option = click.option("--reason", type=_reason, required=True, help="Why, for the audit.")
_job_or_all = click.argument("name", metavar="[JOB]", required=False, shell_complete=complete_job)
_all_option = click.option("--all", "every_job", is_flag=True, help="Every job.")


@click.command()
@click.option("--job", metavar="NAME", shell_complete=complete_job, help="Whose spend.")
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
    if (from_job or from_server) and amount < 0:
        raise click.BadParameter("write the amount to move, above 0", param_hint="--amount")
    entry = Entry(job, server, amount, reason)
    with open_state() as state:
        budgets = status.budgets(state)
        if from_job or from_server:
            Adjuster(state, budgets).move(entry, from_job, from_server)
        else:
            Adjuster(state, budgets).adjust(entry)
        click.echo("Adjusted.")
        if changed := [b for b in budgets if b.job in (None, job) and b.server in (None, server)]:
            print_budgets(status.budget_rows(state, changed))


@click.command()
@click.option("--job", metavar="NAME", shell_complete=complete_job, help="For its own budget.")
@click.option("--server", metavar="NAME", help="Default: the USD budgets.")
@click.option("--amount", type=_signed_amount, required=True, help="In the budget's unit.")
@_reason_option
@common.home_option
def grant(job: str | None, server: str | None, amount: Decimal, reason: str) -> None:
    """Raise budgets until they reset. No total changes."""
    if amount < 0:
        raise click.BadParameter("write an amount above 0", param_hint="--amount")
    with open_state() as state:
        budgets = status.budgets(state)
        Adjuster(state, budgets).grant(Entry(job, server, amount, reason))
        click.echo("Granted.")
        raised = [each for each in budgets if (each.job, each.server) == (job, server)]
        print_budgets(status.budget_rows(state, raised))


@click.command()
@_job_or_all
@_all_option
@common.home_option
def pause(name: str | None, every_job: bool) -> None:
    """Stop a job from running. A live run ends before its next paid call."""
    home, target = _pause_target(name, every_job)
    with open_state(home) as state, editing(state, target) as log:
        log.info("job_paused", reason="by `cron-runner pause`")
    click.echo(f"Paused {target or 'every job'}.")


@click.command()
@_job_or_all
@_all_option
@common.home_option
def unpause(name: str | None, every_job: bool) -> None:
    """Let a paused job run again. The slots that it missed are not caught up."""
    home, target = _pause_target(name, every_job)
    with open_state(home) as state:
        with editing(state, target) as log:
            log.info("job_unpaused")
        if pauses.why_paused(state.store, target):
            raise common.Failure("every job is paused; lift that with `unpause --all`", 1)
    click.echo(f"Unpaused {target or 'every job'}.")


def _pause_target(name: str | None, every_job: bool) -> tuple[Home, str]:
    if bool(name) == every_job:
        raise click.UsageError("Give either a JOB or --all.")
    home = open_home(name, require_jobs=every_job)  # the wrong home must not look like success
    return home, home.job(name).name if name else pauses.EVERY_JOB
