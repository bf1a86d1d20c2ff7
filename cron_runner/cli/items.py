"""The `items` command."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing

import anyio
import click
from msgspec.structs import asdict

from cron_runner.cli import common
from cron_runner.cli.home import complete_job, open_home, open_state
from cron_runner.cli.output import print_json, print_table
from cron_runner.config.errors import ConfigError, require_no_faults
from cron_runner.config.home import Home
from cron_runner.config.items import Item
from cron_runner.config.schema.jobs import Job
from cron_runner.config.task import Tasks
from cron_runner.log.events import new_run_id
from cron_runner.processes.group import Processes
from cron_runner.processes.sandbox import Sandbox
from cron_runner.redaction import printable
from cron_runner.run.backlog import ItemRow, item_rows
from cron_runner.run.hooks import Hooks
from cron_runner.spend.spelling import suggestion
from cron_runner.state.adjustments import editing
from cron_runner.state.directory import StateDir


@click.command()
@click.argument("name", metavar="JOB", shell_complete=complete_job)
@click.option(
    "--redo", metavar="ITEM", multiple=True, help="Forget an item, so it is bought again."
)
@click.option("--retry", is_flag=True, help="Try the failed items again, with what they paid for.")
@common.json_option
@common.home_option
def items(name: str, redo: Sequence[str], retry: bool, as_json: bool) -> None:
    """Show which of a job's items are done, have failed, or are waiting."""
    home = open_home(name)
    job = home.job(name)
    require_no_faults(job.problems)
    if not job.entry.for_each:
        raise job.node.error("has no items; add `for_each`")
    listed = anyio.run(_listed, home, job)
    with open_state(home) as state:
        rows = item_rows(state, job, listed)
        if redo or retry:
            _reset(state, job, rows, redo, retry)
            rows = item_rows(state, job, listed)
    if as_json:
        print_json([asdict(row) for row in rows])
    elif not (redo or retry):
        _print(rows)


async def _listed(home: Home, job: Job) -> list[Item]:
    with closing(Processes(new_run_id(), Sandbox({}, home.state_dir))) as processes:
        hooks = Hooks(job, home.path, processes, home.variables.secrets)
        return await hooks.items(Tasks(job, {}, home.work_dir(job.name)).env)


def _reset(
    state: StateDir, job: Job, rows: Sequence[ItemRow], redo: Sequence[str], retry: bool
) -> None:
    if not job.entry.is_once:
        raise job.node["for_each"].error("has no `once: true`, so each run does every item anyway")
    changes = [(_find(rows, name), True) for name in redo]
    changes += [(row, False) for row in rows if retry and row.state in ("failed", "set_aside")]
    if not state.store.try_lock(job.name):
        raise common.Failure(f"'{job.name}' is running; try again when it has ended", 1)
    with editing(state, job.name) as log:
        for row, forget in changes:
            log.info("item_reset", item=row.item, key=row.key, forget=forget)
    for row, forget in changes:
        what = "is forgotten, and will be bought again" if forget else "will be tried again"
        click.echo(printable(f"{row.item} {what}."), err=True)


def _find(rows: Sequence[ItemRow], name: str) -> ItemRow:
    """Find an item by its name or, for a row, by one of the values in its name."""
    found = [row for row in rows if name.strip() in (row.item, row.key)]
    found = found or [row for row in rows if name.strip() in row.item.split(", ")]
    if len(found) == 1:
        return found[0]
    if found:
        message = f"'{name}' fits {len(found)} items, such as '{found[0].item}'; give a whole name"
    else:
        message = f"there is no item '{name}'{suggestion(name, (row.item for row in rows[:5000]))}"
    raise ConfigError.in_option("--redo", message)


def _print(rows: Sequence[ItemRow]) -> None:
    cells = [
        [
            row.item,
            row.state.replace("_", " ") + ("" if row.is_listed else ", no longer listed"),
            row.runs or None,
            row.last_run and row.last_run[:8],
            ", ".join(row.unknown_calls),
            (row.error or "").partition("\n")[0][:100],
        ]
        for row in rows
    ]
    if cells:
        columns = ["Item", "State", "Runs", "Last run", "Outcome unknown", "Error"]
        print_table(columns, cells, numbers=["Runs"])
    counts: Counter[str] = Counter(row.state for row in rows if row.is_listed)
    states = "done", "failed", "set_aside", "waiting"
    click.echo(" ".join(f"{s.replace('_', ' ').capitalize()}: {counts[s]:,}." for s in states))
