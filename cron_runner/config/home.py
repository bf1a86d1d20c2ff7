"""The home folder and its config.yaml."""

import os
from datetime import tzinfo
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import tzlocal

from cron_runner.config.errors import ConfigError, Place
from cron_runner.config.parse import files
from cron_runner.config.parse.nodes import Node
from cron_runner.config.parse.settings import validate_partly, without_foreign_keys
from cron_runner.config.parse.values import COST_KEYS
from cron_runner.config.schema.config import ConfigEntry, Plugins
from cron_runner.config.schema.jobs import Job, JobEntry, load_job, note_secret_urls
from cron_runner.config.variables import Variables, names_in
from cron_runner.spend.spelling import suggestion

if TYPE_CHECKING:
    from cron_runner.config.catalog import Catalog

_SUFFIXES = (".yaml", ".yml")


def find_home(given: Path | None, job: str | None = None) -> Path:
    """Choose the home: the option, CRON_RUNNER_HOME, the job's path, here, or ~/.cron-runner."""
    if chosen := given or os.environ.get("CRON_RUNNER_HOME"):
        return Path(os.path.expanduser(chosen)).resolve()
    if job and _is_path(job) and (folder := Path(os.path.abspath(job)).parent).name == "jobs":
        return folder.parent.resolve()
    return Path.cwd() if os.path.isdir("jobs") else Path.home().resolve() / ".cron-runner"


def settings_folder(is_user: bool) -> Path:
    if not is_user:
        return Path("/etc")
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))


def credentials_root(is_user: bool) -> Path:
    """Return the folder where `systemd install` saves variables that only the shell has."""
    return settings_folder(is_user) / "cron-runner"


def _is_path(job: str) -> bool:
    return "/" in job or (job.lower().endswith(_SUFFIXES) and os.path.exists(job))


class Home:
    """A home folder. Errors go in `problems`, unless they leave the state's place unknown."""

    fault: ConfigError | None = None
    """Why the home could not be opened. Only `salvage.unattended_home` returns such a one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.variables = Variables(path)
        self.node = Node({}, Place(path / "config.yaml"))
        if found := yaml_files(path).get("config"):
            if len(found) > 1:
                raise _same_name_error(found)
            self.node = files.read(found[0])
        self.entry, self.problems = validate_partly(ConfigEntry, self._own_keys())
        if any(each.place.key in ("state_dir", "store") for each in self.problems):
            raise ConfigError(*self.problems)
        self.state_dir = self._find_state()
        note_secret_urls(self.variables, self.entry.notify, store=self.entry.store)
        self.zone: tzinfo = self.entry.timezone or _host_zone(self.node)

    @cached_property
    def job_files(self) -> dict[str, list[Path]]:
        return yaml_files(self.path / "jobs")

    def forget_job_files(self) -> None:
        self.__dict__.pop("job_files", None)

    @cached_property
    def catalog(self) -> "Catalog":
        # Importing it takes 9 ms, and a wake-up with nothing due needs no servers.
        from cron_runner.config.catalog import Catalog

        return Catalog(self.path, self.node, self.state_dir / "plugins")

    def work_dir(self, job: str) -> Path:
        return self.path / "work" / job

    def job(self, name_or_path: str) -> Job:
        if _is_path(name_or_path):
            path = Path(os.path.abspath(name_or_path))
            if not os.path.isfile(path):
                raise ConfigError.at(Place(path), "there is no such job file; check the path")
            return self.load([path])
        path = self.path / "jobs" / name_or_path
        usual = [each for suffix in _SUFFIXES if os.path.isfile(each := Path(f"{path}{suffix}"))]
        # Listing the folder is left for last: with a thousand jobs it is most of a small run.
        found = usual or self.job_files.get(name_or_path) or self.job_files.get(job_name(path.name))
        if not found:
            hint = suggestion(name_or_path, self.job_files) or "; `cron-runner init DIR` makes one"
            raise ConfigError.at(Place(path.parent), f"has no job '{name_or_path}'{hint}")
        return self.load(found)

    def jobs(self) -> list[Job]:
        self.require_jobs_folder()
        return [self.load(paths) for paths in self.job_files.values()]

    def require_jobs_folder(self) -> None:
        if not os.path.isdir(self.path / "jobs"):
            raise ConfigError.at(
                Place(self.path), "has no jobs folder; give --home, or run `cron-runner init DIR`"
            )

    def load(self, paths: list[Path]) -> Job:
        job = load_job(paths[0], self.variables, self.zone)
        if _as_utf8(job.name) != job.name:
            return _misnamed(job)
        if len(paths) > 1:
            job.problems.extend(_same_name_error(paths).problems)
        return job

    def _named_state(self) -> Path:
        return self.path / os.path.expanduser(self.entry.state_dir)

    def _find_state(self) -> Path:
        """Return the state folder, or raise if in doubt: a wrong one would reset every budget."""
        node, folder = self.node["state_dir"], self._named_state()
        if (shown := _as_utf8(str(folder))) != str(folder):
            raise ConfigError.at(Place(Path(shown)), "this path is not UTF-8; rename the folder")
        if names_in(node):
            if "state_dir" not in self.entry.model_fields_set:
                raise node.error("its variable is empty; set it to the state's folder")
            if os.path.isdir(literal := self.path / str(node.value) / "audit"):
                remedy = f"move its files to {folder / 'audit'}, and remove it"
                raise node.error(f"spend is still logged in {literal}; {remedy}")
        return folder

    def _own_keys(self) -> Node:
        ours = ConfigEntry.model_fields
        node = without_foreign_keys(self.node, ours, {*ours, *COST_KEYS})
        keys = node.without(["model", "mcp_servers"]).entries  # checked when a job needs them
        keys |= self.variables.expand(node.only(["notify", "store", "state_dir"])).entries
        if isinstance(node["plugins"].value, dict) and not node["plugins"].fault:
            lists = Plugins.model_fields
            keys["plugins"] = without_foreign_keys(node["plugins"], lists, lists)
        return node.with_value(keys)


def _host_zone(config: Node) -> tzinfo:
    try:
        return tzlocal.get_localzone()
    except (KeyError, ValueError):
        raise config.error("the host's time zone has no name; set `timezone`") from None


def job_name(name: str) -> str:
    """Return the job that a file name stands for, or nothing for one such as an editor's backup."""
    stem, suffix = os.path.splitext(name)
    return _as_utf8(stem) if suffix.lower() in _SUFFIXES and not name.startswith(".") else ""


def _as_utf8(name: str) -> str:
    """Escape the bytes of a file name that are not UTF-8, which no log or store would take."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _misnamed(job: Job) -> Job:
    """Return a job that only fails, and that has nothing of its file but whom to tell."""
    path = Path(_as_utf8(str(job.path)))
    node = Node({}, Place(path))
    kept = {key: getattr(job.entry, key) for key in ("enabled", "notify", "ping_url")}
    problem = node.problem("its name is not UTF-8; rename the file")
    entry = JobEntry().model_copy(update=kept)
    return Job(path.stem, path, node, entry, [problem], job.zone)


def yaml_files(folder: Path) -> dict[str, list[Path]]:
    try:
        names = sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        names = []
    except OSError as error:
        raise ConfigError.at(Place(folder), f"cannot be read: {error.strerror}") from None
    found: dict[str, list[Path]] = {}
    for name in filter(job_name, names):
        found.setdefault(job_name(name), []).append(folder / name)
    return found


def _same_name_error(paths: list[Path]) -> ConfigError:
    return ConfigError.at(Place(paths[0]), f"{paths[1].name} has the same name; keep only one")
