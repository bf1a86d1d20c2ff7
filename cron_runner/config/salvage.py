"""Reads what it can of a home whose `.env` or config.yaml is broken.

Nobody watches a timer or the daemon, so their jobs must still fail with an event, a notice and a
ping. That takes the state's folder and the URLs, and nothing else is used.
"""

import io
import re
from contextlib import suppress
from datetime import UTC
from pathlib import Path

from msgspec import Struct

from cron_runner.config.errors import ConfigError, Place
from cron_runner.config.home import Home, yaml_files
from cron_runner.config.parse import files
from cron_runner.config.parse.nodes import Node
from cron_runner.config.parse.settings import validate_partly
from cron_runner.config.schema.config import ConfigEntry
from cron_runner.config.schema.jobs import Notify, note_secret_urls
from cron_runner.config.variables import Variables

_TOP_LEVEL_LINE = re.compile(r"^(?=[^\s#-])", re.MULTILINE)


class LastGood(Struct, frozen=True):
    """What a daemon remembers from before the files broke."""

    dotenv: dict[str, str] = {}
    notify: Notify | None = None
    state_dir: Path | None = None

    @classmethod
    def of(cls, home: Home) -> "LastGood":
        return cls(home.variables.dotenv, home.entry.notify, home.state_dir)


def unattended_home(path: Path, last_good: LastGood) -> Home:
    """Open a home for a scheduled run. If it has a `fault`, the run can only report that."""
    try:
        home = Home(path)
    except ConfigError as error:
        home = _BrokenHome(path, error, last_good)
    if home.problems and last_good.notify and not home.entry.notify:
        home.entry = home.entry.model_copy(update={"notify": last_good.notify})
        note_secret_urls(home.variables, last_good.notify)
    return home


class _BrokenHome(Home):
    def __init__(self, path: Path, fault: ConfigError, last_good: LastGood) -> None:
        self.path, self.fault, self.problems = path, fault, fault.problems
        self.variables = Variables(path, last_good.dotenv | _good_lines(path / ".env"))
        self.node = _good_keys(path).only(["notify", "state_dir"])
        self.entry, _ = validate_partly(ConfigEntry, self._own_keys())
        self.zone = UTC
        note_secret_urls(self.variables, self.entry.notify)
        self.state_dir = last_good.state_dir or self._named_state()


def _good_lines(path: Path) -> dict[str, str]:
    """Read `.env` line by line, so that an open quote swallows no other variable."""
    from dotenv.parser import parse_stream  # 2 ms, which would be paid on every wake-up

    lines = (io.StringIO(line) for line in _text_of(path).splitlines())
    bindings = (binding for line in lines for binding in parse_stream(line))
    return {each.key: each.value for each in bindings if each.key and each.value is not None}


def _good_keys(home: Path) -> Node:
    """Read each top-level key of config.yaml by itself, and keep those that can be read."""
    entries: dict[str, Node] = {}
    for path in yaml_files(home).get("config", []):
        for block in _TOP_LEVEL_LINE.split(_text_of(path)):
            entries = _entries_of(block, path) | entries
    return Node(entries, Place(home / "config.yaml"))


def _entries_of(block: str, path: Path) -> dict[str, Node]:
    """Parse a block, or else the lines before its error. The broken line may be a stray one."""
    try:
        return files.parse(block, path).entries
    except ConfigError as error:
        lines = block.splitlines(keepends=True)
        before = lines[: min(error.problems[0].place.line, len(lines)) - 1]
    with suppress(ConfigError):
        return files.parse("".join(before), path).entries
    return {}


def _text_of(path: Path) -> str:
    with suppress(ConfigError):
        return files.read_text(path)
    with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(files.MAX_BYTES)
    return ""
