"""Reads a TOML file into nodes."""

import re
import tomllib
from bisect import bisect_left
from collections import defaultdict
from pathlib import Path
from typing import Any

from cron_runner.config.errors import ConfigError, Place
from cron_runner.config.parse.files import MAX_DEPTH, read_text
from cron_runner.config.parse.nodes import Node, Unquoted

_KEY = re.compile(r"""(?:^|[\[.{,])\s*+["']?([\w -]++)["']?\s*+(?=[=.\]])""")
_TOO_DEEP = f"is nested over {MAX_DEPTH} levels deep; flatten it"


def read_toml(path: Path) -> Node:
    text = read_text(path)
    try:
        data = tomllib.loads(text)
    except RecursionError:
        raise ConfigError.at(Place(path), _TOO_DEEP) from None
    except ValueError as error:
        line = re.search(r"\(at line (\d+)", str(error))
        place = Place(path, int(line[1]) if line else text.count("\n") + 1)
        raise ConfigError.at(place, f"is not valid TOML: {error}; correct it") from None
    return _node(data, Place(path, 1), _lines_by_key(text), depth=0)


def _lines_by_key(text: str) -> dict[str, list[int]]:
    """List the lines on which each key seems to stand, since tomllib does not say."""
    lines = defaultdict(list)
    for number, line in enumerate(text.split("\n"), start=1):
        for key in _KEY.findall(line):
            lines[key.strip()].append(number)
    return lines


def _node(value: Any, place: Place, lines: dict[str, list[int]], depth: int) -> Node:
    def child(key: str | int, item: Any) -> Node:
        seen = lines.get(key, []) if isinstance(key, str) else []
        index = bisect_left(seen, place.line)
        line = seen[index] if index < len(seen) else None
        return _node(item, place.child(key, line), lines, depth + 1)

    if depth > MAX_DEPTH:
        raise ConfigError.at(Place(place.file, place.line), _TOO_DEEP)
    if isinstance(value, dict):
        return Node({key: child(key, item) for key, item in value.items()}, place)
    if isinstance(value, list):
        return Node([child(number, item) for number, item in enumerate(value)], place)
    if isinstance(value, str):
        return Node(value, place)
    try:
        return Node(Unquoted(str(value).lower()), place)
    except ValueError:  # a hexadecimal number with thousands of digits
        return Node(None, place, fault="is too large a number; shorten it")
