"""A job file."""

import re
from collections.abc import Mapping
from datetime import UTC, tzinfo
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from msgspec import Struct
from msgspec.structs import replace
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cron_runner.config.errors import ConfigError, Place, Problem
from cron_runner.config.parse import files
from cron_runner.config.parse.nodes import Node
from cron_runner.config.parse.settings import Settings, validate_partly
from cron_runner.config.parse.values import (
    AnyCase,
    Format,
    JsonMap,
    Names,
    OneOrMany,
    Retention,
    Seconds,
    Size,
    Text,
    TextMap,
    Timeout,
    Url,
    Zone,
    above_zero,
)
from cron_runner.config.schema.budgets import BudgetEntry
from cron_runner.config.variables import Variables
from cron_runner.result import Status
from cron_runner.schedule.times import Schedule, parse_schedule

_ALL_BUT_SKIPPED = tuple(status for status in get_args(Status) if status != "skipped")


def _server_and_tool(text: str) -> str:
    if not all(text.partition("/")):
        raise ValueError("write SERVER/TOOL, such as renders/create_image")
    return text


def _schedule(text: str) -> str:
    parse_schedule(text, UTC)
    return text


NO_TASK = "needs a `prompt` or `steps`; add one"
_NO_TIMEOUT = 10 * 365 * 86400


class Step(Settings):
    tool: Annotated[str, AfterValidator(_server_and_tool)]
    arguments: JsonMap = {}


class Notify(Settings):
    urls: Names = ()
    when: Annotated[tuple[Annotated[Status, AnyCase], ...], OneOrMany] = _ALL_BUT_SKIPPED


class ItemSource(Settings):
    items: list[Any] | None = None
    file: Text | None = None
    command: Text | None = None
    format: Annotated[Format, AnyCase] | None = None
    key: Names = ()
    once: bool = False

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if [self.items, self.file, self.command].count(None) != 2:
            raise ValueError("needs exactly one of `items`, `file` and `command`")
        return self


def _item_source(value: Any) -> Any:
    if not isinstance(value, list | dict):
        raise ValueError("write a list, {file: NAME} or {command: COMMAND}")
    return {"items": value} if isinstance(value, list) else value


def _input_name(name: str) -> str:
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name) or name.lower() == "item":
        raise ValueError("name an input with letters, digits and _, and not `item`")
    return name


class JobEntry(Settings):
    never_empty = (*Settings.never_empty, "for_each")

    description: Text = ""
    tags: TextMap = {}
    inputs: dict[Annotated[str, AfterValidator(_input_name)], Any] = {}
    for_each: Annotated[
        ItemSource | None, BeforeValidator(_item_source, list[Any] | ItemSource)
    ] = None
    once: bool = False
    output: Text | None = None
    prompt: Text = ""
    steps: Annotated[tuple[Step, ...], above_zero("list at least one step")] = ()
    max_turns: Annotated[int, Field(ge=1)] = 50
    timeout: Timeout = 30 * 60
    budgets: tuple[BudgetEntry, ...] = ()

    schedule: Annotated[str, AfterValidator(_schedule)] | None = None
    timezone: Zone | None = None
    enabled: bool = True
    catch_up: Seconds = 3600
    pause_after: Annotated[int, Field(ge=0)] = 3
    keep_runs: Retention | None = None
    max_saved: Size | None = None

    precheck: Text | None = None
    verify: Text | None = None
    context_from: Names = ()
    context_runs: Annotated[int, Field(ge=1, le=100)] = 1
    notify: Notify | None = None
    ping_url: Url | None = None

    # Checked with the plan. They stand here so that a typo can be matched to them.
    agent: Any = None
    model: Any = None
    mcp_servers: Any = None

    @classmethod
    def parent_of(cls, key: str) -> str | None:
        from cron_runner.config.schema.model import ModelEntry  # a wake-up needs no model

        is_the_models = key in ModelEntry.model_fields and key != "name"  # that may be the job's
        return super().parent_of(key) or ("`model`" if is_the_models else None)

    @property
    def is_once(self) -> bool:
        return self.once or bool(self.for_each and self.for_each.once)


class Job(Struct, frozen=True, dict=True):
    """The valid part of a job file, so that even a broken job is scheduled and reported."""

    name: str
    path: Path
    node: Node
    entry: JobEntry
    problems: list[Problem]
    zone: tzinfo
    is_gate: bool = False
    """Its agent is the client of `cron-runner gate`."""

    def as_gate(self) -> "Job":
        """Return the job less all that belongs to its own task and schedule."""
        changes: dict[str, Any] = {"steps": (), "context_from": (), "inputs": {}, "prompt": ""}
        changes |= dict.fromkeys(["precheck", "verify", "ping_url", "for_each", "output"])
        if "timeout" not in self.entry.model_fields_set:
            changes["timeout"] = _NO_TIMEOUT
        return replace(self, entry=self.entry.model_copy(update=changes), is_gate=True)

    @property
    def has_task(self) -> bool:
        return self.node.sets("prompt", "steps", "agent")

    @cached_property
    def written_schedule(self) -> Schedule | None:
        return parse_schedule(self.entry.schedule, self.zone) if self.entry.schedule else None

    @property
    def schedule(self) -> Schedule | None:
        """The schedule, or None if the job has none or is disabled."""
        return self.written_schedule if self.entry.enabled else None

    @property
    def is_unreadable(self) -> bool:
        """Whether errors hide when the job is due. Each wake-up then fails, so it is noticed."""
        return bool(self.problems and self.entry.enabled and not self.schedule)

    @property
    def timer_key(self) -> str:
        """What the job's systemd units depend on. When it changes, they are stale."""
        return f"{self.schedule}, timeout {self.entry.timeout:g}"

    @property
    def edited_at(self) -> float:
        return self.path.stat().st_mtime


def load_job(path: Path, variables: Variables, default_zone: tzinfo) -> Job:
    node = Node({}, Place(path, 1))
    try:
        node = node.with_value(files.read(path).entries)
    except ConfigError as error:
        entry, problems = JobEntry(), error.problems
    else:
        expanded = variables.expand(node.only(["notify", "ping_url", "output"])).entries
        if (source := node["for_each"]).sets("file") and not source.fault:
            path_node = variables.expand(source["file"])
            expanded["for_each"] = source.with_value(source.entries | {"file": path_node})
        own = node.without(["agent", "model", "mcp_servers"]).entries | expanded
        entry, problems = validate_partly(JobEntry, node.with_value(own))
        could_be_a_gate = node.entries and not node.sets("schedule", "model")
        if not (node.sets("prompt", "steps", "agent") or could_be_a_gate):
            problems.append(node.problem(NO_TASK))
        if not node.sets("for_each"):
            problems += _lacking_items(entry, node)
    note_secret_urls(variables, entry.notify, ping_url=entry.ping_url)
    return Job(path.stem, path, node, entry, problems, entry.timezone or default_zone)


def _lacking_items(entry: JobEntry, node: Node) -> list[Problem]:
    numbers = [number for number, each in enumerate(entry.budgets) if each.per == "item"]
    nodes = [node.find(["budgets", number, "per"]) for number in numbers]
    nodes += [node["once"]] if entry.once else []
    return [each.problem("does nothing in a job with no items; add `for_each`") for each in nodes]


def note_secret_urls(variables: Variables, notify: Notify | None, **others: str | None) -> None:
    for name, urls in {"notify": notify.urls if notify else (), **others}.items():
        variables.secrets.add_passed(name, urls)
        variables.secrets.add_if_random(name, urls)


class Overrides(Struct, frozen=True):
    model: str | None = None
    base_url: str | None = None
    spend_limits: Mapping[str, Decimal] = {}
    inputs: Mapping[str, str] = {}
