"""The base of all settings, and the step from a node to one of them."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

from msgspec import Struct
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from cron_runner.config.errors import ConfigError, Problem
from cron_runner.config.parse.nodes import Node
from cron_runner.config.parse.values import COST_KEYS
from cron_runner.spend.spelling import is_near_miss, suggestion

_REMEDIES = {
    "bool": "write true or false",
    "int": "write a whole number",
    "string": "write text, in quotes if it holds : or starts with [ or {",
    "dict": "write `key: value` lines",
    "model": "write `key: value` lines",
    "tuple": "write a list, such as [a, b]",
}
_MAX_LISTED_KEYS = 15
_MAY_HOLD_SECRETS = ("env", "header", "args", "url", "key", "auth", "notify", "store", "cert")


class _UnknownKey(Struct):
    owner: "type[Settings]"


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    never_empty: ClassVar[Collection[str]] = COST_KEYS | {"budgets", "price"}
    """Elsewhere an empty value means unset. Here that would drop a limit in silence."""

    @model_validator(mode="before")
    @classmethod
    def _mark_unknown_and_drop_unset(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = cls.model_fields
        return {
            key: value if key in known else _UnknownKey(cls)
            for key, value in data.items()
            if value not in (None, "") or key in cls.never_empty or key not in known
        }

    @classmethod
    def parent_of(cls, key: str) -> str | None:
        """Say where a key belongs that is unknown here, if it was only indented wrongly."""
        return "its server in mcp_servers" if key in COST_KEYS else None


S = TypeVar("S", bound=Settings)


def validate(kind: type[S], node: Node) -> S:
    """Build settings from a node, or raise `ConfigError` with all of its problems."""
    faults = node.faults()
    try:
        settings = kind.model_validate(node.data() if not node.is_unset else {})
    except ValidationError as invalid:
        explained = {fault.place for fault in faults}
        found = (_explain(error, node) for error in invalid.errors(include_url=False))
        faults += [problem for problem in found if problem.place not in explained]
    if faults:
        raise ConfigError(*faults)
    return settings


def validate_partly(kind: type[S], node: Node) -> tuple[S, list[Problem]]:
    """Return the settings of the valid keys, and the problems of the others."""
    try:
        return validate(kind, node), []
    except ConfigError as error:
        valid = []
        for key in node.entries:
            with suppress(ConfigError):
                validate(kind, node.only([key]))
                valid.append(key)
        return validate(kind, node.only(valid)), error.problems


def without_foreign_keys(node: Node, ours: Collection[str], watched: Collection[str]) -> Node:
    """Pass over another program's keys, but keep what looks like a typo of a watched one."""
    return node.only([key for key in node.entries if key in ours or is_near_miss(key, *watched)])


def _explain(error: ErrorDetails, root: Node) -> Problem:
    node, kind, given = root.find(error["loc"]), error["type"], error["input"]
    if kind == "missing":
        return node.problem(f"needs `{error['loc'][-1]}`; add it")
    if isinstance(given, _UnknownKey):
        return node.problem(_unknown(str(error["loc"][-1]), given.owner))
    remedy = _REMEDIES.get(kind.partition("_")[0]) if kind.endswith(("type", "parsing")) else None
    remedy = remedy or error["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    if error["loc"][-1:] == ("[key]",) or isinstance(node.value, dict):
        return node.problem(remedy)
    return node.problem(f"{_shown(node)}; {remedy}")


def _unknown(key: str, owner: type[Settings]) -> str:
    if parent := owner.parent_of(key):
        return f"does nothing here; indent it under {parent}"
    known = owner.model_fields
    choices = f"; the keys here are {', '.join(known)}"
    if len(known) > _MAX_LISTED_KEYS:
        choices = "; remove it (`cron-runner schema job` lists the keys)"
    return f"unknown key{suggestion(key, known, otherwise=choices)}"


def _shown(node: Node) -> str:
    if node.is_unset:
        return "is empty"
    if node.is_expanded:
        return "the variable's value is not valid here"
    if any(word in node.place.key.rpartition(".")[2] for word in _MAY_HOLD_SECRETS):
        return "is not valid"
    return f"{node.data()!r:.80} is not valid"
