"""Reads YAML and JSON files into nodes.

PyYAML's own loader would keep the last of two equal keys, read `010` as 8, turn decimals into
floats and expand aliases without bound, so the tree is built here from the parser's events.
"""

import json
import re
from pathlib import Path

import yaml
from msgspec.structs import replace

from cron_runner.config.errors import ConfigError, Place
from cron_runner.config.parse.nodes import Node, Unquoted

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 200_000

_NULLS = {"", "~", "null", "Null", "NULL"}
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|//.*|/\*(?s:.*?)(?:\*/|\Z)')
_BARE_SCHEDULE = re.compile(r"^[ \t]*schedule:[ \t]*([*@][^#\r\n]*?)\s*(#.*)?$", re.MULTILINE)


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise ConfigError.at(Place(path), f"is over {max_bytes // 2**20} MiB; split it up")
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ConfigError.at(Place(path), f"cannot be read: {error.strerror}") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ConfigError.at(Place(path, line), "is not UTF-8; save the file as UTF-8") from None


def read(path: Path) -> Node:
    return parse(read_text(path), path)


def parse(text: str, path: Path) -> Node:
    is_json = path.suffix.lower() in (".json", ".jsonc")
    try:
        return _Tree(path, _json_as_yaml(text) if is_json else text).root()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None
    except yaml.reader.ReaderError as error:
        place = Place(path, text.encode().count(b"\n", 0, error.position) + 1)
        raise ConfigError.at(place, "holds a control character; remove it") from None


def _json_as_yaml(text: str) -> str:
    """Rewrite the parts of JSON that are not YAML: comments, tabs and surrogate pairs."""

    def rewrite(found: re.Match[str]) -> str:
        if not found[0].startswith('"'):
            return "\n" * found[0].count("\n")
        try:
            escaped: str = json.loads(found[0]).encode("unicode_escape").decode()
        except ValueError:
            return found[0]  # for the parser to report, with its line
        return '"{}"'.format(escaped.replace('"', r"\""))

    return _STRING_OR_COMMENT.sub(rewrite, text).replace("\t", " ")


def _syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> ConfigError:
    if bare := _BARE_SCHEDULE.search(text):
        place = Place(path, text.count("\n", 0, bare.start()) + 1, "schedule")
        return ConfigError.at(place, f'YAML needs you to quote this value: "{bare[1]}"')
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    source = "".join(text.splitlines()[line - 1 : line])
    if source.lstrip(" ").startswith("\t"):
        remedy = "indent with spaces, not tabs"
    elif re.search(r"[:-] \{[{%]", source):
        remedy = 'quote a value that starts with {{, as in "{{ item }}.md"'
    elif source.startswith("```"):
        remedy = "remove the Markdown fence (```) around the text"
    elif (nbsp := text.find("\N{NO-BREAK SPACE}")) >= 0:
        line, remedy = text.count("\n", 0, nbsp) + 1, "replace the no-break space with a plain one"
    elif error.context_mark and error.context_mark.line + 1 != line:
        remedy = (
            f"check the indentation, quotes and brackets from line {error.context_mark.line + 1}"
        )
    else:
        remedy = "check the indentation, and quote any value that holds : # * @ or ${"
    return ConfigError.at(Place(path, line), f"{error.problem}; {remedy}")


class _Tree:
    def __init__(self, path: Path, text: str) -> None:
        self._path = path
        self._events = yaml.parse(text, Loader=yaml.CBaseLoader)
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        self._values = 0
        self._deepest = 0

    def root(self) -> Node:
        root = Node(None, Place(self._path, 1))
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, Place(self._path, _line(event)), depth=0)
                if not (root.is_unset or node.is_unset):
                    raise node.error("starts a second document; remove the `---` above it")
                root = root if node.is_unset else node
        return root

    def _node(self, event: yaml.Event, place: Place, depth: int) -> Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), place, depth)
        values, outer_deepest, self._deepest = self._values, self._deepest, depth
        self._count(1, depth, place)
        if isinstance(event, yaml.ScalarEvent):
            node = Node(_scalar(event), place)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(self._items(place, depth + 1), place)
        else:
            node = Node(self._entries(place, depth + 1), place)
        if anchor := getattr(event, "anchor", None):
            self._anchors[anchor] = node, self._values - values, self._deepest - depth
        self._deepest = max(self._deepest, outer_deepest)
        return node

    def _alias(self, anchor: str, place: Place, depth: int) -> Node:
        if anchor not in self._anchors:
            raise ConfigError.at(place, f"*{anchor} names no anchor; if it is text, quote it")
        node, values, height = self._anchors[anchor]
        self._count(values, depth + height, place)
        return replace(node, place=place)

    def _items(self, place: Place, depth: int) -> list[Node]:
        items: list[Node] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._node(event, place.child(len(items), _line(event)), depth))
        return items

    def _entries(self, place: Place, depth: int) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                message = (
                    'a key must be plain text; quote a value that starts with {{, as in "{{ a }}"'
                )
                raise ConfigError.at(replace(place, line=_line(event)), message)
            key = event.value
            node = self._node(next(self._events), place.child(key, _line(event)), depth)
            if key == "<<":
                for source in node.listed:
                    merged = source.entries | merged
            elif key in entries:
                first = entries[key].place.line
                entries[key] = replace(node, fault=f"is also set on line {first}; keep only one")
            else:
                entries[key] = node
        return merged | entries

    def _count(self, values: int, depth: int, place: Place) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        where = replace(place, key="")
        if depth > MAX_DEPTH:
            raise ConfigError.at(where, f"is nested over {MAX_DEPTH} levels deep; flatten it")
        if self._values > MAX_VALUES:
            raise ConfigError.at(where, f"has over {MAX_VALUES:,} values, aliases included")


def _scalar(event: yaml.ScalarEvent) -> str | None:
    if event.style or event.tag == "tag:yaml.org,2002:str":
        return event.value
    return None if event.value in _NULLS else Unquoted(event.value)


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 0
