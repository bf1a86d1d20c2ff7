"""A parsed file, in which every value knows its place and scalars are still text."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cron_runner.config.errors import ConfigError, Place, Problem


class Unquoted(str):
    """Text that was written without quotes, and so may be a number or a boolean."""


class Node(Struct, frozen=True):
    value: "str | list[Node] | dict[str, Node] | None"
    place: Place
    fault: str | None = None
    """What is wrong here. It counts only for those who use this value."""
    is_expanded: bool = False
    """The value came from a variable, so a message must not show it."""

    @property
    def is_unset(self) -> bool:
        return self.value in (None, "") and not self.fault

    @property
    def entries(self) -> dict[str, "Node"]:
        """The keys of a map. An unset value has none."""
        if self.fault:
            raise self.error(self.fault)
        if isinstance(self.value, dict):
            return self.value
        if self.is_unset:
            return {}
        raise self.error("write `key: value` lines here")

    @property
    def listed(self) -> Sequence["Node"]:
        """The items of a list. An unset value has none, and any other is the only one."""
        if isinstance(self.value, list):
            return self.value
        return [] if self.is_unset else [self]

    @property
    def items(self) -> Sequence["Node"]:
        """`listed`, for those who must not pass over a fault."""
        if self.fault:
            raise self.error(self.fault)
        return self.listed

    def __getitem__(self, key: str) -> "Node":
        found = self.value.get(key) if isinstance(self.value, dict) else None
        return found or Node(None, self.place.child(key))

    def sets(self, *keys: str) -> bool:
        """Whether any of these keys has a value."""
        return any(not self[key].is_unset for key in keys)

    def only(self, keys: Collection[str]) -> "Node":
        return self.with_value({key: node for key, node in self.entries.items() if key in keys})

    def without(self, keys: Collection[str]) -> "Node":
        return self.only(self.entries.keys() - keys)

    def with_value(self, value: "str | list[Node] | dict[str, Node]") -> "Node":
        return replace(self, value=value)

    def find(self, path: Sequence[str | int]) -> "Node":
        """Return the node at `path`, or the last one on the way that exists."""
        node = self
        for step in path:
            if isinstance(node.value, dict) and step in node.value:
                node = node.value[str(step)]
            elif isinstance(node.value, list) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
            else:
                break
        return node

    def with_text(self, change: Callable[["Node", str], "Node"]) -> "Node":
        match self.value:
            case dict(entries):
                return self.with_value(
                    {key: node.with_text(change) for key, node in entries.items()}
                )
            case list(items):
                return self.with_value([node.with_text(change) for node in items])
            case str(text):
                return change(self, text)
        return self

    def data(self) -> Any:
        match self.value:
            case dict(entries):
                return {key: node.data() for key, node in entries.items()}
            case list(items):
                return [node.data() for node in items]
        return self.value

    def walk(self) -> Iterator["Node"]:
        """Yield this node and every node under it."""
        yield self
        children = self.value.values() if isinstance(self.value, dict) else self.value
        if not isinstance(children, str | None):
            for child in children:
                yield from child.walk()

    def faults(self) -> list[Problem]:
        return [Problem(n.place, n.fault, is_missing=n.is_expanded) for n in self.walk() if n.fault]

    def problem(self, message: str, *, is_missing: bool = False) -> Problem:
        return Problem(self.place, message, is_missing)

    def error(self, message: str, *, is_missing: bool = False) -> ConfigError:
        return ConfigError(self.problem(message, is_missing=is_missing))
