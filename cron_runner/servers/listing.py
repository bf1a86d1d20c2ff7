"""Reads a server's tool list, in which one odd tool must not cost the others."""

from dataclasses import dataclass, field, replace
from typing import Any

from msgspec import Struct

from cron_runner.config.schema.servers import ToolFilter
from cron_runner.spend.json_values import as_json, is_shallow, look_up

MAX_TOOLS = 5000
_MAX_SCHEMA_DEPTH = 64


@dataclass(frozen=True)
class ListedTool:
    name: str
    description: str
    schema: dict[str, Any]
    is_read_only: bool
    faults: tuple[str, ...] = field(default=(), compare=False)
    """What had to be repaired."""

    def is_priced_like(self, other: "ListedTool") -> bool:
        return (self.schema, self.is_read_only) == (other.schema, other.is_read_only)


class Listing(Struct):
    tools: dict[str, ListedTool] = {}
    left_out: dict[str, str] = {}
    """Why, by name. A tool with no name goes by its place in its page, such as `#3`."""

    @property
    def names(self) -> list[str]:
        return [*self.tools, *self.left_out]

    def add_page(self, entries: Any) -> list[ListedTool]:
        """Take in a page as it was sent, and return its usable tools."""
        page: dict[str, ListedTool] = {}
        for number, entry in enumerate(entries if isinstance(entries, list) else (), start=1):
            name = look_up(entry, "name")
            if not isinstance(name, str) or not name.strip():
                self.left_out[f"#{number}"] = "it has no name"
                continue
            try:
                tool = _read(name, entry)
                earlier = self.tools.get(name)
                if earlier and (name in page or earlier != tool):
                    tool = _merged(earlier, tool)
            except ValueError as error:
                self.leave_out(name, str(error))
            if name not in self.left_out:
                page[name] = self.tools[name] = tool
        return [tool for name, tool in page.items() if name in self.tools]

    def leave_out(self, name: str, why: str) -> None:
        self.tools.pop(name, None)
        self.left_out[name] = why


def is_wanted(name: str, wanted: ToolFilter | None) -> bool:
    return not wanted or wanted.allows(name)


def _read(name: str, entry: dict[str, Any]) -> ListedTool:
    """Raise ValueError for a tool that cannot be repaired."""
    if look_up(entry, "execution.taskSupport") == "required":
        raise ValueError("it can only be called as a task")
    faults = []
    schema = entry.get("inputSchema")
    if look_up(schema, "type") != "object":
        faults.append("its schema is not that of an object")
    if isinstance(schema, str):
        schema = as_json(schema) or schema
    if not schema or schema is True:
        schema = {}
    if not isinstance(schema, dict):
        raise ValueError("its schema is no JSON object")
    if not is_shallow(schema, _MAX_SCHEMA_DEPTH):
        raise ValueError(f"its schema is over {_MAX_SCHEMA_DEPTH} levels deep")
    description = entry.get("description") or ""
    if not isinstance(description, str):
        description = ""
        faults.append("its description is no text")
    annotations = entry.get("annotations") or {}
    hint = look_up(annotations, "readOnlyHint")
    if not (isinstance(annotations, dict) and isinstance(hint, bool | None)):
        faults.append("its annotations cannot be read, so it does not count as read-only")
    return ListedTool(name, description, schema | {"type": "object"}, hint is True, tuple(faults))


def _merged(first: ListedTool, second: ListedTool) -> ListedTool:
    if first.schema != second.schema:  # a price may depend on which of them the server runs
        raise ValueError("it is listed twice, with different schemas")
    is_read_only = first.is_read_only and second.is_read_only
    return replace(first, is_read_only=is_read_only, faults=(*first.faults, "it is listed twice"))
