"""Reads a tool's input schema: which types it wants at each place, and which names it lists.

Nothing is validated. Alternatives (`anyOf`, `oneOf`, `allOf`, `$ref`) are merged, so a place takes
every type and every property that any of them allows.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from cron_runner.spend.json_values import target_of
from cron_runner.spend.spelling import closest

Path = tuple[str, ...]

_JSON_TYPES = {
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


def json_type(value: Any) -> str | None:
    return _JSON_TYPES.get(type(value))


class Schema:
    """One place in a schema. Where the schema is silent, it has no types and no properties."""

    def __init__(self, root: Any = None, nodes: Iterable[Any] | None = None) -> None:
        self._root = root
        self._given = [root] if nodes is None else nodes
        self._children: dict[str | int, Schema] = {}

    def __bool__(self) -> bool:
        return bool(self._nodes)

    @cached_property
    def types(self) -> frozenset[str]:
        """The JSON types that are named here. An integer counts as a number."""
        return frozenset(name for node in self._nodes for name in _types_of(node))

    @cached_property
    def properties(self) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {}
        for node in self._nodes:
            if isinstance(listed := node.get("properties"), Mapping):
                for name, rule in listed.items():
                    found.setdefault(name, []).append(rule)
        return found

    @property
    def defaults(self) -> list[Any]:
        return [node["default"] for node in self._nodes if node.get("default") is not None]

    @property
    def takes_text_as_is(self) -> bool:
        """Whether a server would leave text here alone, even text that looks like JSON."""
        return "string" in self.types and not self.types & {"array", "object"}

    def child(self, step: str | int) -> "Schema":
        """The schema of a property, or of an item of a list."""
        if isinstance(step, str) and step not in self.properties:
            if step.isdecimal() and "array" in self.types:
                return self.child(int(step))
            return Schema(self._root, [node.get("additionalProperties") for node in self._nodes])
        if step not in self._children:
            rules = self.properties[step] if isinstance(step, str) else self._items(step)
            self._children[step] = Schema(self._root, rules)
        return self._children[step]

    def at(self, path: Path) -> "Schema":
        return self.child(path[0]).at(path[1:]) if path else self

    def resolve(self, path: Path) -> Path:
        """Join the steps of a dotted name where the schema lists one property with those dots."""
        if not path:
            return ()
        counts = range(1, len(path) + 1)
        count = next((each for each in counts if ".".join(path[:each]) in self.properties), 1)
        step = ".".join(path[:count])
        return step, *self.child(step).resolve(path[count:])

    def correction(self, path: Path) -> Path | None:
        """Return the nearest listed path if the schema lists properties and `path` is not one."""
        if not path:
            return None
        step, *rest = self.resolve(path)
        if self.properties and step not in self.properties:
            return closest(step, self.properties) or step, *rest
        corrected = self.child(step).correction(tuple(rest))
        return (step, *corrected) if corrected else None

    def _items(self, index: int) -> list[Any]:
        rules = []
        for node in self._nodes:
            by_position = node.get("prefixItems", node.get("items"))
            if isinstance(by_position, list) and index < len(by_position):
                rules.append(by_position[index])
            else:
                rules.append(node.get("items"))
        return rules

    @cached_property
    def _nodes(self) -> Sequence[Mapping[str, Any]]:
        found: dict[int, Mapping[str, Any]] = {}
        waiting = list(self._given)
        while waiting:
            node = waiting.pop()
            if isinstance(node, Mapping) and id(node) not in found:  # a `$ref` may loop
                found[id(node)] = node
                waiting.append(target_of(node.get("$ref"), self._root))
                for key in "anyOf", "oneOf", "allOf":
                    waiting += _as_list(node.get(key))
        return list(found.values())


ANY = Schema()


def _types_of(node: Mapping[str, Any]) -> Iterator[str]:
    names = [name for name in _as_list(node.get("type")) if isinstance(name, str)]
    yield from ("number" if name == "integer" else name for name in names)
    values = [node["const"]] if "const" in node else _as_list(node.get("enum"))
    yield from filter(None, map(json_type, values))
    if node.get("nullable") is True:
        yield "null"
    if not names and "properties" in node:
        yield "object"


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
