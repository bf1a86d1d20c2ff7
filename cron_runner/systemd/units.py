"""The text of systemd units."""

import re
from collections.abc import Collection, Mapping
from functools import cache
from math import ceil
from pathlib import Path

import jinja2
from msgspec import Struct

from cron_runner.config.schema.jobs import Job
from cron_runner.schedule.calendars import on_calendar

DAEMON_UNIT = "cron-runner.service"
_SECONDS_TO_END = 120


class Site(Struct, frozen=True):
    """Where units will run."""

    home: Path
    state: Path
    user: str
    is_user: bool
    """User units, as against system ones."""
    scripts: Path
    search_path: str
    credentials: Path
    zone: str | None = None
    """`TZ`, where the shell sets it."""
    carried: Mapping[str, str] = {}
    """The shell's variables for proxies, certificates and browsers."""

    @property
    def private_environment(self) -> dict[str, str]:
        """The variables with a proxy's password, which go in a file that others cannot read."""
        return {name: value for name, value in self.carried.items() if "@" in value}

    @property
    def environment_file(self) -> Path:
        return self.credentials.with_suffix(".env")

    @property
    def environment(self) -> dict[str, str]:
        cache = self.state / "cache"
        return {
            "PATH": self.search_path,
            "XDG_CACHE_HOME": str(cache),
            "npm_config_cache": str(cache / "npm"),
            "UV_TOOL_DIR": str(cache / "uv-tools"),
            **({"TZ": self.zone} if self.zone else {}),
            **{
                name: text
                for name, text in self.carried.items()
                if name not in self.private_environment
            },
        }

    @property
    def uses_tmp(self) -> bool:
        """Whether anything is installed under /tmp, which a private /tmp would hide."""
        places = self.home, self.state, self.scripts
        return any(each.is_relative_to(tmp) for each in places for tmp in ("/tmp", "/var/tmp"))

    @property
    def writable(self) -> list[Path]:
        state = [] if self.state.is_relative_to(self.home) else [self.state]
        return [self.home, *state, *([Path("/tmp")] if self.uses_tmp else [])]

    def command(self, script: str, *arguments: str) -> str:
        words = [quoted(each).replace("$", "$$") for each in (f"--home={self.home}", *arguments)]
        return " ".join([quoted(self.scripts / script), *words])


def header(home: Path) -> str:
    """Return a unit's first line, by which `install` knows a home's own units."""
    return f"# Written by cron-runner for the home {quoted(home)}"


def unit_name(job: str) -> str:
    escaped = re.sub(r"[^A-Za-z0-9_.-]", lambda found: _hex_escaped(found[0]), job)
    return f"cron-runner-{escaped}"


def job_units(site: Site, job: Job, credentials: Collection[str], year: int) -> dict[str, str]:
    assert job.schedule
    fields = {
        "name": job.name,
        "unit_name": re.sub(r"[^\w .-]", "_", job.name),
        "schedule": job.schedule,
        "calendar": on_calendar(job.schedule, year),
        "timer_key": job.timer_key,
        "timeout": ceil(job.entry.timeout) + _SECONDS_TO_END,
    }
    return {
        f"{unit_name(job.name)}.{kind}": _render(f"job.{kind}", site, credentials, **fields)
        for kind in ("service", "timer")
    }


def daemon_unit(site: Site, credentials: Collection[str]) -> dict[str, str]:
    return {DAEMON_UNIT: _render("daemon.service", site, credentials)}


def hardening_of(site: Site) -> list[str]:
    """List the settings that confine a unit."""
    lines = _render("hardening.conf", site, ()).splitlines()
    return [line for line in lines if not line.startswith("#")]


def quoted(value: object) -> str:
    """Quote a value as one word that systemd takes literally."""
    text = str(value).replace("%", "%%")
    if re.fullmatch(r"[\w@%+=:,./-]+", text, re.ASCII):
        return text
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"{}"'.format(re.sub(r"[\x00-\x1f\x7f]", lambda found: _hex_escaped(found[0]), text))


def _hex_escaped(text: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in text.encode(errors="surrogateescape"))


def _render(template: str, site: Site, credentials: Collection[str], **fields: object) -> str:
    shared = {"site": site, "header": header(site.home), "credentials": sorted(credentials)}
    return _templates().get_template(template).render(shared | fields)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cron_runner.systemd"),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["quoted"] = quoted
    return environment
