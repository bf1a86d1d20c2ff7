"""`run-job --dry-run`, as a table."""

import click

from cron_runner.cli.common import Failure
from cron_runner.cli.output import print_json, print_table, warn
from cron_runner.config.overrides import Overrides
from cron_runner.config.plan import make_plan
from cron_runner.config.schema.jobs import Job
from cron_runner.redaction import printable
from cron_runner.result import Stop
from cron_runner.run.dry_run import rehearse
from cron_runner.spend.amounts import plain
from cron_runner.state.directory import State

_BYTES_PER_TOKEN = 4


def show_dry_run(state: State, job: Job, overrides: Overrides, as_json: bool) -> None:
    plan = make_plan(state.home, job, overrides)
    try:
        rehearsal = rehearse(state, plan)
    except Stop as stop:
        raise Failure(state.secrets.scrub(str(stop)), stop.ending.exit_code) from None
    for warning in rehearsal.warnings:
        warn(warning)
    limits = {
        name: {"spend_limit": each.limit, "unit": each.unit} for name, each in plan.terms.items()
    }
    budgets = [budget.describe() for budget in plan.budgets]
    if as_json:
        return print_json({"tools": rehearsal.tools, "limits": limits, "budgets": budgets})
    rows = [
        [f"{tool['server']}/{tool['tool']}", tool["price"], tool["gate"], tool["definition_bytes"]]
        for tool in rehearsal.tools
    ]
    print_table(["Tool", "Price", "Gate", "Bytes"], rows, numbers=["Bytes"])
    size = sum(tool["definition_bytes"] for tool in rehearsal.tools)
    tokens = size // _BYTES_PER_TOKEN
    lines = [f"\nThe tools add {size:,} bytes (about {tokens:,} tokens) to each model request."]
    for name, terms in plan.terms.items():
        limit = f"{plain(terms.limit)} {terms.unit} a run" if terms.limit else "none"
        lines.append(f"Limit on {name}: {limit}")
    lines += [f"Budget: {budget}" for budget in budgets]
    click.echo(printable("\n".join([*lines, "Nothing was spent."])))
