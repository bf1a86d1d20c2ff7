"""Decides what a run's servers and agents may read and write."""

import os
import site
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import cron_runner
from cron_runner.config.home import Home, credentials_root
from cron_runner.config.plan import Plan
from cron_runner.config.schema.servers import Program
from cron_runner.processes.group import StartError, find_command, own_script_folders
from cron_runner.processes.landlock import Access
from cron_runner.processes.sandbox import UNAVAILABLE, Sandbox, is_available

_SCRIPT_FOLDERS = ("scripts", "bin")
_SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".js", ".mjs", ".ts", ".rb", ".pl")


def require_startable(plan: Plan) -> None:
    """Raise `ConfigError` for an agent that is missing, or that this kernel cannot contain."""
    if not plan.agent:
        return
    node = plan.job.node["agent"]
    if plan.agent.entry.sandbox and not is_available():
        raise node.error(f"{UNAVAILABLE}. To run it all the same, add `sandbox: false` under it")
    try:
        find_command(plan.agent)
    except StartError as error:
        raise node.error(str(error), is_missing=True) from None


def sandbox_for(home: Home, plan: Plan, files: Iterable[Path] = ()) -> Sandbox:
    """Make the folders that a run's children may use, and the sandbox that keeps them to those.

    `files` are the run's own folders that they may write.
    """
    programs = plan.programs
    work = home.work_dir(plan.job.name)
    for program in programs:
        _make_folders(program)
    writable = [work, *files, *(each.data_dir for each in programs if each.data_dir)]
    # A job's folder is closed to other jobs, or they could plant code for its servers to run.
    writable += [each.cwd for each in programs if each.cwd.parent == work.parent]
    read_only = [work.parent, home.path / "plugins", *home.catalog.packages, *_installation()]
    read_only += _scripts(home.path)
    access = {_entry_path(path): Access.WRITE for path in writable}
    for paths, level in (read_only, Access.READ), (_hidden(home, plan), Access.NONE):
        for path in filter(os.path.lexists, paths):  # a link, and what it leads to
            access |= dict.fromkeys([_entry_path(path), path.resolve()], level)
    return Sandbox(access, caches=_entry_path(home.state_dir / "cache"))


def _make_folders(program: Program) -> None:
    if program.data_dir:
        folder = program.cwd if program.cwd.is_relative_to(program.data_dir) else program.data_dir
        folder.mkdir(parents=True, exist_ok=True)
    elif program.cwd.parent == program.work_dir.parent:
        program.cwd.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):  # an empty one ends a server's search upwards for ours
            (program.cwd.parent / ".env").touch(exist_ok=False)


def _hidden(home: Home, plan: Plan) -> Iterator[Path]:
    yield from [home.variables.dotenv_path, Path(home.node.place.file), *home.catalog.included]
    yield from [home.state_dir, home.path / "jobs", plan.job.path]
    with suppress(OSError), os.scandir(home.path / "jobs") as entries:
        yield from (Path(entry.path) for entry in entries if entry.is_symlink())
    for root in credentials_root(is_user=False), credentials_root(is_user=True):
        if os.access(root, os.X_OK):  # a needless rule would close files that are new in /etc
            yield root
    if folder := os.environ.get("CREDENTIALS_DIRECTORY"):
        yield Path(folder)
    yield from [Path("/run/credentials"), Path(f"/run/user/{os.getuid()}/credentials")]
    for server in plan.servers.values():
        keys = [*server.entry.client_cert[:2], server.entry.client_key]
        yield from map(server.path, filter(None, keys))


def _scripts(home: Path) -> Iterator[Path]:
    """The home's scripts, which any job's `precheck` or `verify` may run outside the sandbox."""
    for path in home.glob("*"):
        is_program = path.suffix in _SCRIPT_SUFFIXES or os.access(path, os.X_OK)
        if path.name in _SCRIPT_FOLDERS or (is_program and path.is_file()):
            yield path


def _installation() -> Iterator[Path]:
    """The folders from which the next run will take its code."""
    folders = [sys.prefix, sys.base_prefix, *cron_runner.__path__, *own_script_folders()]
    folders.append(os.path.abspath(sys.argv[0]))
    folders += map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(":")))
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    return map(Path, folders)


def _entry_path(path: Path) -> Path:
    """The real path of the entry itself, which may be a link."""
    return path.parent.resolve() / path.name
