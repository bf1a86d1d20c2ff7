"""Reads JSON that came from a model or a server, and so may have any shape."""

import json
from contextlib import suppress
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

import msgspec

from cron_runner.spend.amounts import MAX_PLACES, TOO_LARGE, as_number

MAX_DEPTH = 100


def as_json(text: str | bytes, *, is_lenient: bool = False) -> Any:
    """Parse JSON text. Return None for any other.

    `is_lenient` also takes half an emoji, which is left wherever a program cuts text.
    """
    try:
        return msgspec.json.decode(text)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        pass
    if is_lenient:
        with suppress(ValueError, RecursionError):
            value = json.loads(text if isinstance(text, str) else text.decode(errors="replace"))
            return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return None


def is_shallow(value: Any, depth: int = MAX_DEPTH) -> bool:
    """Whether the value is nested at most `depth` levels deep."""
    if not isinstance(value, dict | list):
        return True
    children = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(is_shallow(child, depth - 1) for child in children)


def look_up(data: Any, path: str) -> Any:
    """Return the value at a dotted path, or None."""
    if isinstance(data, dict) and (path in data or "." not in path):
        return data.get(path)
    for step in path.split("."):
        data = _child(data, step)
    return data


def amount_at(data: Any, path: str, *, may_be_negative: bool = False) -> Decimal | None:
    """Return the amount at a dotted path, or None if no sensible one is there."""
    number = as_number(look_up(data, path))
    if number is None or not number.is_finite() or number.copy_abs() >= TOO_LARGE:
        return None
    return round(number, MAX_PLACES) if number >= 0 or may_be_negative else None


def target_of(reference: Any, root: Any) -> Any:
    """Return what a schema's local `$ref` points to, or None."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    for step in unquote(reference).split("/")[1:]:
        root = _child(root, step.replace("~1", "/").replace("~0", "~"))
    return root


def _child(data: Any, step: str) -> Any:
    if isinstance(data, dict):
        return data.get(step)
    if isinstance(data, list) and step.isdecimal() and int(step) < len(data):
        return data[int(step)]
    return None
