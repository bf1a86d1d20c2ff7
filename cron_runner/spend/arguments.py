"""Works out the arguments that a server will run with.

Servers are lenient: they parse JSON text where they want a list, take "yes" for true, and some
ignore the case of a name. So a call goes through two steps before it is priced:

1. `prepare` converts what the schema settles, and adds the forced arguments. That is what is sent.
2. `readings` gives every value that a server could still take an argument to have. The price
   rules charge for the most expensive.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from cron_runner.spend.amounts import as_number
from cron_runner.spend.json_values import MAX_DEPTH, is_shallow
from cron_runner.spend.schema import Path, Schema, json_type
from cron_runner.spend.spelling import folded

Forced = Mapping[Path, Any]
"""The values that replace a caller's, each by its path."""

UNREADABLE = object()
"""The reading of a path that runs into something that is neither a map nor a list."""

BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "on", "1"], True)
BOOLEANS |= dict.fromkeys(["false", "f", "no", "n", "off", "0"], False)

_MAX_DIGITS = 30
_MAY_BE_JSON = re.compile(r"\s*([\[{]|null\s*$)")


def path_of(name: str) -> Path:
    return tuple(name.split("."))


def prepare(arguments: Mapping[str, Any], forced: Forced, schema: Schema) -> dict[str, Any]:
    """Return the arguments as they will be priced and sent."""
    prepared: dict[str, Any] = _converted(dict(arguments), schema, MAX_DEPTH)
    for written, value in forced.items():
        path = schema.resolve(written)
        prepared = _with_value(prepared, path, _converted(value, schema.at(path), MAX_DEPTH))
    return prepared


def readings(value: Any, path: Path, schema: Schema) -> Iterator[Any]:
    """Yield each value that a server could find at `path`. None means left out."""
    if isinstance(value, str) and not schema.takes_text_as_is and _MAY_BE_JSON.match(value):
        try:
            parsed = json.loads(value)  # it takes more than msgspec does, as servers do
        except (ValueError, RecursionError):
            pass
        else:
            yield from readings(parsed, path, schema) if is_shallow(parsed) else [UNREADABLE]
            if path:
                return
    if value is None or not path:
        yield value
    elif isinstance(value, Mapping):
        yield from readings(value.get(path[0]), path[1:], schema.child(path[0]))
        for key, rest in _other_spellings(value, path):
            if key not in schema.properties:
                yield from readings(value[key], rest, schema.at(path[: len(path) - len(rest)]))
    elif isinstance(value, list) and path[0].isdecimal():
        item = value[int(path[0])] if int(path[0]) < len(value) else None
        yield from readings(item, path[1:], schema.child(path[0]))
    else:
        yield UNREADABLE


def defaults(path: Path, schema: Schema) -> Iterator[Any]:
    """Yield each value that the schema gives `path` when it, or a map around it, is left out."""
    for default in schema.defaults:
        yield from (each for each in readings(default, path, schema) if each is not None)
    if path:
        yield from defaults(path[1:], schema.child(path[0]))


def as_forced(table: Mapping[str, Any]) -> Forced:
    """Turn one tool's `arguments` into paths. Only its own keys are split at their dots."""

    def leaves(path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
        if isinstance(value, Mapping) and value:
            for key, item in value.items():
                yield from leaves((*path, key), item)
        else:
            yield path, value

    return dict(leaf for name, value in table.items() for leaf in leaves(path_of(name), value))


def merge_forced(below: Forced, above: Forced) -> Forced:
    """Keep all of `above`, and what it does not replace of `below`."""

    def is_replaced(path: Path) -> bool:
        return any(
            other[: len(path)] == path[: len(other)] and value != {}
            for other, value in above.items()
        )

    return {**above, **{path: value for path, value in below.items() if not is_replaced(path)}}


def _converted(value: Any, schema: Schema, depth: int) -> Any:
    if not schema or not depth:
        return value
    if isinstance(value, str) and "string" not in schema.types:
        value = _from_text(value, schema.types, depth)
    if isinstance(value, dict):
        return {key: _converted(item, schema.child(key), depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_converted(item, schema.child(n), depth - 1) for n, item in enumerate(value)]
    return value


def _from_text(text: str, wanted: frozenset[str], depth: int) -> Any:
    number = as_number(text) if "number" in wanted else None
    if number is not None and number.is_finite() and abs(number.adjusted()) < _MAX_DIGITS:
        return int(number) if number == number.to_integral_value() else float(number)
    if "boolean" in wanted and (word := text.strip().lower()) in BOOLEANS:
        return BOOLEANS[word]
    with suppress(msgspec.MsgspecError, ValueError, RecursionError):
        parsed = msgspec.json.decode(text)
        if json_type(parsed) in wanted and is_shallow(parsed, depth):
            return parsed
    return text


def _with_value(holder: Any, path: Path, value: Any) -> Any:
    if not path:
        return holder if value == {} and isinstance(holder, Mapping) else value
    step, rest = path[0], path[1:]
    if isinstance(holder, list) and step.isdecimal() and int(step) < len(holder):
        index = int(step)
        return [*holder[:index], _with_value(holder[index], rest, value), *holder[index + 1 :]]
    changed = dict(holder) if isinstance(holder, Mapping) else {}
    for key, _ in list(_other_spellings(changed, path)):
        del changed[key]  # a lenient server might prefer it to the forced value
    return changed | {step: _with_value(changed.get(step), rest, value)}


def _other_spellings(holder: Mapping[str, Any], path: Path) -> Iterator[tuple[str, Path]]:
    """Yield the keys that could pass for the start of `path`, each with the rest of the path."""
    starts = {folded(".".join(path[:count])): path[count:] for count in range(1, len(path) + 1)}
    for key in holder:
        if key != path[0] and folded(key) in starts:
            yield key, starts[folded(key)]
