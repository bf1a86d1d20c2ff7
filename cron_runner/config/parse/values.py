"""The kinds of value that settings hold. Each error's text is its remedy."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, PlainValidator

from cron_runner.config.parse.nodes import Node, Unquoted
from cron_runner.schedule.durations import parse_duration
from cron_runner.spend.amounts import MAX_PLACES, TOO_LARGE, tidy
from cron_runner.spend.spelling import closest

T = TypeVar("T")
Format = Literal["lines", "csv", "json", "jsonl", "yaml"]
"""Of a list of items."""

COST_KEYS = frozenset({"tool_costs", "extra_costs", "spend_limit", "cost_unit", "usd_per_unit"})

_MAX_PATH = 200
_NUMBER = re.compile(r"[+-]?([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")


def _is_number(value: Any) -> bool:
    return isinstance(value, str) and len(value) < 100 and bool(_NUMBER.fullmatch(value.strip()))


def amount(value: Any) -> Decimal:
    if not _is_number(value) or (number := Decimal(value)) < 0:
        raise ValueError("write a number, 0 or more, such as 20 or 0.05")
    if number >= TOO_LARGE or number != round(number, MAX_PLACES):
        raise ValueError(f"write a number below 10^15, with at most {MAX_PLACES} decimal places")
    return tidy(number)


def _seconds(value: Any) -> float:
    return parse_duration(f"{value}s" if _is_number(value) else str(value))


def in_seconds(milliseconds: Node) -> Node:
    """Convert another client's timeout. What is no number is left for `validate` to report."""
    if _is_number(milliseconds.value):
        return milliseconds.with_value(f"{Decimal(str(milliseconds.value)) / 1000:f}")
    return milliseconds


def _size(value: Any) -> int:
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) *([kmgt])(i?)b?", str(value).lower())
    if not found:
        raise ValueError("write a size with its unit, such as 500MB or 2GiB")
    base = 1024 if found[3] else 1000
    return int(Decimal(found[1]) * base ** ("kmgt".index(found[2]) + 1))


def above_zero(remedy: str = "write a value above 0") -> AfterValidator:
    def check(value: T) -> T:
        if not value:
            raise ValueError(remedy)
        return value

    return AfterValidator(check)


def _zone(value: Any) -> ZoneInfo:
    try:
        return ZoneInfo(str(value))
    except (KeyError, ValueError, OSError):
        nearest = closest(str(value), available_timezones()) or "Europe/Berlin"
    if nearest.lower() != str(value).lower():
        raise ValueError(f"write a time zone's name, such as {nearest}")
    return ZoneInfo(nearest)


def _url(text: str) -> str:
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not text.isprintable():
        raise ValueError("write a URL that starts with https:// or http://")
    return text


def _json(value: Any) -> Any:
    """Read scalars as YAML 1.2 does, under which `no` and `1:30` stay text."""
    if isinstance(value, dict):
        return {key: _json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_json(item) for item in value]
    if isinstance(value, Unquoted):
        if value.lower() in ("true", "false"):
            return value.lower() == "true"
        if _is_number(value) and not re.match(r"[+-]?0[0-9]", value):
            return float(value) if re.search("[.eE]", value) else int(value)
        return str(value)
    return value


def _no_cost_keys(table: T) -> T:
    if isinstance(table, dict) and (lost := COST_KEYS & table.keys()):
        raise ValueError(
            f"{min(lost)} is indented under this key, where it does nothing; move it out"
        )
    return table


def _set_entries(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    return {key: value for key, value in table.items() if value is not None}


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("remove the NUL character")
    return text


def _path(name: str) -> str:
    if len(name) > _MAX_PATH:
        raise ValueError(f"write a name or a dotted path of {_MAX_PATH} characters at most")
    return name


def _paths_as_keys(table: dict[str, Any]) -> dict[str, Any]:
    return {_path(name): value for name, value in table.items()}


def parsed(parse: Callable[[Any], Any], written: Any) -> PlainValidator:
    """Make a validator from a parser. `written` is what users may write, for the JSON Schema."""
    return PlainValidator(parse, json_schema_input_type=written)


NoCostKeys = AfterValidator(_no_cost_keys)
Amount = Annotated[Decimal, parsed(amount, float | str)]
Seconds = Annotated[float, parsed(_seconds, float | str)]
Timeout = Annotated[Seconds, above_zero()]
# A bare 30 would be read as seconds by us and as days by the user, who would lose files.
Retention = Annotated[float, parsed(lambda span: parse_duration(str(span)), str), above_zero()]
Size = Annotated[int, parsed(_size, str), above_zero()]
Zone = Annotated[ZoneInfo, parsed(_zone, str)]
Url = Annotated[str, AfterValidator(_url)]
Text = Annotated[
    str, BeforeValidator(lambda text: text, str | float | bool), AfterValidator(_no_nul)
]
TextMap = Annotated[dict[str, Text], BeforeValidator(_set_entries), NoCostKeys]
JsonMap = Annotated[dict[str, Any], BeforeValidator(_json)]
ValuePath = Annotated[str, AfterValidator(_path)]
ValuesByPath = Annotated[JsonMap, AfterValidator(_paths_as_keys)]
Unused = Annotated[Any, NoCostKeys]
OneOrMany = BeforeValidator(lambda one: [one] if isinstance(one, str) else one, str | list[str])
Names = Annotated[tuple[str, ...], OneOrMany]
AnyCase = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)
