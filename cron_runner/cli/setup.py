"""Commands for before the first run: `init`, `check`, `plugins` and `schema`."""

import json
import shlex
import sys
from datetime import UTC, datetime
from decimal import Decimal
from importlib import resources
from pathlib import Path
from typing import Any

import click

from cron_runner.cli import common
from cron_runner.cli.home import open_home
from cron_runner.cli.output import print_json, print_table, warn
from cron_runner.config.check import review, review_package, worst_cases
from cron_runner.config.errors import ConfigError
from cron_runner.config.home import Home
from cron_runner.config.plan import KnownTerms, Plan
from cron_runner.config.schema.json_schema import file_schemas
from cron_runner.entry import open_state
from cron_runner.processes.sandbox import UNAVAILABLE, is_available
from cron_runner.redaction import printable
from cron_runner.servers.launch import missing_commands
from cron_runner.spend.amounts import plain
from cron_runner.spend.totals import UNMETERED
from cron_runner.state.renames import find_orphans
from cron_runner.store.charges import Charges
from cron_runner.store.engine import StoreDamaged, StoreError
from cron_runner.systemd.installer import stale_units

_CONFIG = """\
# Shared by all jobs. Every key is optional.

# model: anthropic/claude-sonnet-5-5    # its key goes in .env, as ANTHROPIC_API_KEY=...
# budgets:
#   - {limit: 5, per: day}              # USD, for all jobs together
# notify:
#   urls: ["${NOTIFY_URL}"]
"""


@click.command()
@common.folder_argument
@click.option("--examples", is_flag=True, help="Also write the example jobs, switched off.")
def init(folder: Path, examples: bool) -> None:
    """Write a home with the demo jobs. Files of your own are kept."""
    files = {
        "config.yaml": f"# yaml-language-server: $schema=.schemas/config.json\n{_CONFIG}",
        ".gitignore": ".env\nstate/\nwork/\n",
    }
    for job in (resources.files("cron_runner") / "examples").iterdir():
        if examples or job.name.startswith("demo"):
            head = "# yaml-language-server: $schema=../.schemas/job.json"
            files[f"jobs/{job.name}"] = f"{head}\n{job.read_text()}"
    for part in "jobs", ".schemas":
        (folder / part).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        if not any((folder / each).exists() for each in (name, name.replace(".yaml", ".yml"))):
            (folder / name).write_text(text)
    for kind, contents in file_schemas().items():
        (folder / ".schemas" / f"{kind}.json").write_text(json.dumps(contents, indent=2))
    click.echo(f"The home is ready. Try it:\n  cd {shlex.quote(str(folder))} && run-job demo")
    click.echo("Then see a script agent refused, at a tool and at its model:\n  run-job demo-agent")


@click.command()
@common.json_option
@common.home_option
def check(as_json: bool) -> None:
    """Show every config error, then the most that each job can spend."""
    home = open_home()
    found, now = review(home), datetime.now(UTC)
    programs = [each for plan in found.plans for each in plan.programs]
    warnings = [*found.warnings, *missing_commands(programs)]
    if not is_available():
        warnings.append(UNAVAILABLE)
    masked = sorted(home.variables.secrets.names)
    warnings += stale_units(home, [plan.job for plan in found.plans])
    errors = [str(problem) for problem in found.errors]
    if home.state_dir.exists():
        try:
            warnings += _check_ledger(home, found.plans, now)
        except StoreDamaged as damage:
            errors.append(str(damage))
        except (StoreError, ConfigError) as fault:  # the files may be checked from anywhere
            warnings.append(home.variables.secrets.scrub(str(fault)))
    warnings += _check_logins(home, found.plans)
    cases = [
        case
        for plan in found.usable
        for case in worst_cases(plan, found.tasks.get(plan.job.name), now)
    ]
    unmetered = [plan.job.name for plan in found.usable if plan.has_unmetered_tokens]
    if as_json:
        report = {"errors": errors, "warnings": warnings, "worst_cases": cases}
        print_json(report | {"unmetered": unmetered, "masked": masked})
    else:
        for error in errors:
            click.echo(f"Error: {printable(error)}", err=True)
        for warning in warnings:
            warn(warning)
        _print_worst_cases(cases)
        for name in unmetered:
            click.echo(printable(f"{name}: {UNMETERED}, as its agent has `login: true`"))
        if masked:
            click.echo(printable(f"Masked in all output: {', '.join(masked)}"))
        click.echo(f"Jobs: {len(found.plans)}. Errors: {len(errors)}. Warnings: {len(warnings)}.")
    sys.exit(2 if errors else 0)


def _check_ledger(home: Home, plans: list[Plan], now: datetime) -> list[str]:
    """Verify the store, and return a warning for any spend that a rename has left behind."""
    with open_state(home) as state:
        state.store.verify()
        state.replay.catch_up()
        budgets = state.in_budget_zone(dict.fromkeys(b for plan in plans for b in plan.budgets))
        known = KnownTerms(home, *plans)
        orphans = find_orphans(budgets, known, Charges(state.store, known.usd_rate), now)
    return [orphan.message for orphan in orphans]


def _check_logins(home: Home, plans: list[Plan]) -> list[str]:
    """Return a warning for each login that is missing or dead."""
    servers = [each for plan in plans for each in plan.servers.values() if each.entry.needs_login]
    if not servers:
        return []
    from cron_runner.servers.login import login_problems  # importing mcp takes half a second

    return login_problems(servers, home.variables.secrets)


def _print_worst_cases(cases: list[dict[str, Any]]) -> None:
    rows = []
    for case in cases:
        monthly: list[object] = ["by hand", ""]
        if case["runs_per_month"]:
            monthly = [case["runs_per_month"], _bound(case["per_month"])]
        rows.append([case["job"], case["server"], case["unit"], _bound(case["per_run"]), *monthly])
    figures = ["Most a run", "Runs a month", "Most a month"]
    if rows:
        print_table(["Job", "Server", "Unit", *figures], rows, numbers=figures)


def _bound(amount: Decimal | None) -> Decimal | str:
    return "unbounded" if amount is None else amount


@click.group()
def plugins() -> None:
    """Portable packages."""


@plugins.command()
@click.argument(
    "folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@common.json_option
def validate(folder: Path, as_json: bool) -> None:
    """Check a package, and show its prices, its limits and the variables that it asks for."""
    report = review_package(folder)
    if as_json:
        print_json(report)
    else:
        for warning in report["warnings"]:
            warn(warning)
        click.echo(printable("\n".join(_package_lines(report))))
    if report["errors"]:
        raise common.Failure("\n".join(report["errors"]), 2)


def _package_lines(report: dict[str, Any]) -> list[str]:
    lines = [f"package: {report['name']}"]
    for name, server in report["servers"].items():
        lines.append(f"server: {name} (trust: {server['trust']})")
        lines += [f"  asks for the variable {variable}" for variable in server["variables"]]
        if server["prices"]:
            limit = server["spend_limit"]
            lines.append(f"server costs: {name}")
            lines += [f"  {tool}: {price}" for tool, price in server["prices"].items()]
            shown = f"{plain(limit)} {server['unit']}" if limit else "none"
            lines.append(f"  spend_limit: {shown}")
    return lines


@click.command()
@click.argument("kind", type=click.Choice(["job", "config"]))
def schema(kind: str) -> None:
    """Print the JSON Schema of a job file, or of config.yaml."""
    print_json(file_schemas()[kind])
