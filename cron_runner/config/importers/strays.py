"""Finds the files in a home that look like jobs, but are not read."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from cron_runner.config.errors import ConfigError, Place, Problem
from cron_runner.config.importers.hermes_jobs import read_jobs
from cron_runner.config.parse import files
from cron_runner.spend.spelling import likely_meant

_JOB_KEYS = ("prompt", "steps", "schedule", "agent")
_JOB_LINE = re.compile(rf"""^["']?({"|".join(_JOB_KEYS)})["']?[ \t]*[:=]""", re.MULTILINE)
_SETTINGS_FILE = re.compile(r"\.(ya?ml|json|toml)\b", re.IGNORECASE)
_MAX_BYTES = 2**20


def unread_jobs(home: Path, read: Collection[Path], jobs: Collection[str]) -> Iterator[Problem]:
    """Yield a warning for each such file. `read` are the files in use, and `jobs` the jobs."""
    in_use = set(map(os.path.realpath, read))
    for path in _candidates(home):
        if os.path.realpath(path) not in in_use and _looks_like_a_job(path):
            name = path.name.partition(".")[0]
            remedy = f"to run it, save it as jobs/{name}.yaml"
            if name in jobs:
                remedy = "to run it, save it directly in jobs/, as a .yaml file with a new name"
            yield Problem(Place(path), f"looks like a job, but is not read; {remedy}")
    for path in home / "cron/jobs.json", home / "jobs/jobs.json", home / "jobs.json":
        if _has_hermes_jobs_besides(path, jobs):
            message = f"Hermes' jobs are not read; run `cron-runner import hermes {path}`"
            yield Problem(Place(path), message)


def _candidates(home: Path) -> Iterator[Path]:
    """Yield the files beside jobs/, and all that are under it or under a misspelling of it."""
    for path in sorted(home.glob("[!.]*")):
        if _SETTINGS_FILE.search(path.name) and not path.name.startswith("config."):
            yield path
        elif likely_meant(path.name, ["jobs"]):
            yield from _files_under(path)


def _files_under(top: Path) -> Iterator[Path]:
    seen = set()
    for folder, folders, names in os.walk(top, followlinks=True):
        seen.add(os.path.realpath(folder))
        folders[:] = [
            name
            for name in sorted(folders)
            if not name.startswith(".") and os.path.realpath(Path(folder, name)) not in seen
        ]
        yield from (Path(folder, name) for name in sorted(names))


def _looks_like_a_job(path: Path) -> bool:
    is_an_editors = path.name.startswith((".", "#")) or path.name.endswith("~")
    if is_an_editors or path.stem.upper() == "README" or not os.path.isfile(path):
        return False
    try:
        text = files.read_text(path, _MAX_BYTES)
        if text.lstrip().startswith("{"):
            return files.parse(text, path.with_suffix(".json")).sets(*_JOB_KEYS)
    except ConfigError:
        return False
    return bool(_JOB_LINE.search(text))


def _has_hermes_jobs_besides(path: Path, jobs: Collection[str]) -> bool:
    try:
        found = read_jobs(path, ()) if os.path.isfile(path) else []
    except ConfigError:
        return path.parent.name == "cron"
    return any(job.keys and job.name not in jobs for job in found)
