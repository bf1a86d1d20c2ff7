"""`cron-runner import`: writes another scheduler's jobs as job files."""

import os
import tempfile
from pathlib import Path
from typing import Any

import click

from cron_runner.cli import common
from cron_runner.cli.home import open_home
from cron_runner.cli.output import print_json
from cron_runner.config.errors import Problem
from cron_runner.config.home import Home
from cron_runner.config.importers.hermes_jobs import ImportedJob, find_jobs_file, read_jobs
from cron_runner.config.plan import draft_plan
from cron_runner.redaction import printable

_OUTCOMES = {
    "written": "Wrote {path}",
    "exists": "Kept {path}, which is already there",
    "skipped": "Skipped {job}",
}


@click.group("import")
def import_jobs() -> None:
    """Write another scheduler's jobs as job files."""


@import_jobs.command()
@click.argument("source", metavar="DIR", type=click.Path(exists=True, path_type=Path))
@common.json_option
@common.home_option
def hermes(source: Path, as_json: bool) -> None:
    """Write Hermes' cron jobs as job files, switched off, and list what could not be carried.

    DIR is Hermes' home, or its cron/jobs.json. No file is overwritten.
    """
    home = open_home()
    rows = [_write(home, job) for job in read_jobs(find_jobs_file(source), home.catalog.layers)]
    if as_json:
        return print_json(rows)
    for row in rows:
        click.echo(printable(_OUTCOMES[row["outcome"]].format(**row)))
        for note in row["not_carried"]:
            click.echo(printable(f"  not carried: {note}"))
    written = sum(row["outcome"] == "written" for row in rows)
    click.echo(f"Jobs: {len(rows)}. Written: {written}.")
    if written:
        click.echo("They are switched off. Run `cron-runner check`, then set `enabled: true`.")


def _write(home: Home, job: ImportedJob) -> dict[str, Any]:
    path = home.job_files.get(job.name, [home.path / "jobs" / f"{job.name}.yaml"])[0]
    row = {"job": job.name, "path": str(path), "not_carried": []}
    if os.path.lexists(path):
        return row | {"outcome": "exists"}
    if not job.keys:
        return row | {"outcome": "skipped", "path": None, "not_carried": job.not_carried}
    _drop_what_fails(home, job)
    job.not_carried = [home.variables.secrets.scrub(note) for note in job.not_carried]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(job.as_yaml())
    return row | {"outcome": "written", "not_carried": job.not_carried}


def _drop_what_fails(home: Home, job: ImportedJob) -> None:
    """Take out each key that `check` would reject in this home, such as a model with no price."""
    plain = {"prompt": "Go.", "mcp_servers": []}
    known = _errors(home, plain)
    for key in "timezone", "model", "mcp_servers":
        if key not in job.keys:
            continue
        found = _errors(home, plain | {key: job.keys[key]})
        if errors := [each for each in found if each not in known]:
            value = job.keys[key]
            shown = value.get("name", "") if key == "model" else value
            job.not_carried.append(f"{key} ({shown}): {errors[0].message}")
            if key in plain:
                job.keys[key] = plain[key]  # without the key, the job would get every server
            else:
                del job.keys[key]


def _errors(home: Home, keys: dict[str, Any]) -> list[Problem]:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".yaml") as file:
        file.write(ImportedJob("trial", keys).as_yaml())
        file.flush()
        problems = draft_plan(home, home.job(file.name)).problems
    return [each for each in problems if not each.is_missing]
