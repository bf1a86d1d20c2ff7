"""`run-job --dry-run`, as a table."""

import anyio
import click
from msgspec.structs import asdict

from cron_runner.cli.output import print_json, print_table, warn
from cron_runner.config.plan import draft_plan
from cron_runner.config.schema.jobs import Job, Overrides
from cron_runner.redaction import printable
from cron_runner.run.dry_run import dry_run
from cron_runner.spend.amounts import plain
from cron_runner.spend.terms import MODEL
from cron_runner.spend.totals import UNMETERED
from cron_runner.state.directory import StateDir

_BYTES_PER_TOKEN = 4


def show_dry_run(state: StateDir, job: Job, overrides: Overrides, as_json: bool) -> None:
    plan = draft_plan(state.home, job if job.has_task else job.as_gate(), overrides).validated()
    tools, warnings = anyio.run(dry_run, state, plan)
    for warning in warnings:
        warn(warning)
    budgets = [budget.describe() for budget in plan.budgets]
    if as_json:
        report = {"tools": [*map(asdict, tools)], "limits": plan.limits, "budgets": budgets}
        return print_json(report | {"unmetered": plan.has_unmetered_tokens})
    rows = [[f"{t.server}/{t.tool}", t.price, t.gate, t.definition_bytes] for t in tools]
    print_table(["Tool", "Price", "Gate", "Bytes"], rows, numbers=["Bytes"])
    size = sum(tool.definition_bytes for tool in tools)
    tokens = size // _BYTES_PER_TOKEN
    lines = [f"\nThe tools add {size:,} bytes (about {tokens:,} tokens) to each model request."]
    for name, terms in plan.terms.items():
        limit = f"{plain(terms.limit)} {terms.unit} a run" if terms.limit else "none"
        lines.append(f"Limit on {name}: {limit}")
    if plan.has_unmetered_tokens:
        lines.append(f"Limit on {MODEL}: none; {UNMETERED}, as the agent has `login: true`")
    lines += [f"Budget: {budget}" for budget in budgets]
    click.echo(printable("\n".join([*lines, "Nothing was spent."])))
