"""The `run-job` command. What only some flags need is imported late, as every timer starts it."""

import os
import sys
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

import click
from msgspec.structs import replace

from cron_runner import entry
from cron_runner.cli import common
from cron_runner.cli.home import complete_job, open_home
from cron_runner.cli.listeners import json_line, wants_console
from cron_runner.config.parse.values import amount
from cron_runner.config.schema.jobs import Job, Overrides
from cron_runner.redaction import printable
from cron_runner.run.claim import RunRequest
from cron_runner.state.directory import StateDir


def _limits(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, Decimal]:
    limits = {}
    for text in given:
        server, _equals, number = text.rpartition("=")
        try:
            limits[server] = amount(number if server else None)
        except ValueError:
            raise click.BadParameter(
                f"write SERVER=AMOUNT, such as renders=200, not {text!r}"
            ) from None
    return limits


def _inputs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    inputs = {}
    for text in given:
        name, equals, value = text.encode(errors="replace").decode().partition("=")
        if not (name and equals) or name in inputs:
            raise click.BadParameter(f"write NAME=VALUE once for each input, not {text!r:.80}")
        inputs[name] = value
    return inputs


spend_limit_option = click.option(
    "--spend-limit",
    "limits",
    metavar="SERVER=AMOUNT",
    multiple=True,
    callback=_limits,
    help="Another limit for this run; 0 for none. It lifts no budget.",
)


@click.command(cls=common.Command, context_settings=common.CONTEXT)
@click.argument("name", metavar="JOB", required=False, shell_complete=complete_job)
@click.option(
    "--input",
    "inputs",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_inputs,
    help="A value for one of the job's `inputs`.",
)
@click.option("--model", metavar="PROVIDER/NAME", help="Run the job's prompt on this model.")
@click.option("--base-url", metavar="URL", help="Where the model is served.")
@spend_limit_option
@click.option("--ask", is_flag=True, help="On a terminal, ask where a limit or trust would refuse.")
@click.option("--continue", "continues", metavar="RUN_ID", help="Continue a stopped run.")
@click.option("--scheduled", is_flag=True, help="Run the slot that is due, or skip. For timers.")
@click.option("--dry-run", is_flag=True, help="Show the tools, prices and limits. Spend nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the result, or the dry run, as JSON.")
@click.option("--wait", is_flag=True, help="Queue behind a live run of the job, and do not skip.")
@common.log_format_option
@common.home_option
@common.version_option
def command(
    name: str | None,
    inputs: dict[str, str],
    model: str | None,
    base_url: str | None,
    limits: dict[str, Decimal],
    ask: bool,
    continues: str | None,
    scheduled: bool,
    dry_run: bool,
    as_json: bool,
    wait: bool,
    log_format: str | None,
) -> None:
    """Run JOB, a name or a path, once, under its spend limits.

    The answer goes to stdout and the log to stderr. Exit codes: 0 ok, 1 failed, 2 bad config or
    usage, 3 a call was refused, 75 skipped.
    """
    if not (name or continues):
        raise click.UsageError("Name a JOB. `cron-runner list` shows them.")
    if [scheduled, dry_run, bool(continues)].count(True) > 1:
        raise click.UsageError("Give only one of --scheduled, --dry-run and --continue.")
    request = RunRequest(
        json_line, overrides=Overrides(model, base_url, limits, inputs), waits=wait
    )
    if scheduled:
        request = replace(request, trigger="timer", timer_key=os.environ.get("CRON_RUNNER_TIMER"))
    home = open_home(name, is_unattended=scheduled)
    job = home.job(name) if name else None  # a mistyped name must not make a state
    with entry.open_state(home) as state:
        if continues:
            from cron_runner.run.resume import resume

            job, request = resume(state, continues, job, request)
        assert job
        if dry_run:
            from cron_runner.cli.dry_run import show_dry_run

            return show_dry_run(state, job, request.overrides, as_json)
        can_ask = ask and sys.stdin.isatty()
        sys.exit(_run(state, job, request, can_ask, wants_console(log_format), as_json))


def _run(
    state: StateDir, job: Job, request: RunRequest, can_ask: bool, is_console: bool, as_json: bool
) -> int:
    progress = None
    if is_console or can_ask:
        from cron_runner.cli.console import Progress, TerminalApprover

        progress = Progress() if is_console else None
        approver = TerminalApprover(progress) if can_ask else None
        request = replace(request, listener=progress or json_line, approver=approver)
        request = replace(request, on_progress=progress.show_reply if progress else None)
    first_day = f"{datetime.now(UTC):%F}"
    result = entry.run_job(state, job, request)
    with suppress(OSError):
        if as_json:
            from cron_runner.cli.result_json import print_result

            print_result(state, job, result, first_day)
        elif result.answer:
            if is_console and sys.stdout.isatty():
                click.echo(err=True)
            click.echo(printable(result.answer).encode(errors="replace"))
        if progress and progress.receipt.end:
            folder = state.runs / progress.receipt.end["run_id"]
            progress.print_receipt(folder, state.home.path)
    return result.exit_code
