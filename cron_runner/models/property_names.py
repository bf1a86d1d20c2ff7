"""Shows a model only property names that every provider takes, and gives the real ones back."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

from cron_runner.models.schema_repair import rewritten
from cron_runner.spend.json_values import MAX_DEPTH, as_json
from cron_runner.spend.schema import Schema

_ILLEGAL = re.compile(r"[^a-zA-Z0-9_.-]")
_LONGEST = 64


def with_legal_names(schema: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return a valid schema with its odd names replaced, and each real name by its replacement."""
    names: set[str] = set()

    def collect(node: dict[str, Any]) -> dict[str, Any]:
        names.update(node.get("properties", ()))
        return node

    rewritten(schema, collect)
    shown: dict[str, str] = {}
    for name in sorted(names):
        if 0 < len(name) <= _LONGEST and not _ILLEGAL.search(name):
            continue
        legal = _ILLEGAL.sub("_", name)
        if legal in names or not 0 < len(legal) <= _LONGEST or not name.isascii():
            digest = hashlib.sha256(ascii(name).encode()).hexdigest()[:8]
            legal = f"{legal[: _LONGEST - 9]}_{digest}"
        names.add(legal)
        shown[name] = legal

    def rename(node: dict[str, Any]) -> dict[str, Any]:
        if "properties" in node:
            node["properties"] = {
                shown.get(name, name): _titled(rule, name) if name in shown else rule
                for name, rule in node["properties"].items()
            }
        if "required" in node:
            node["required"] = list(dict.fromkeys(shown.get(n, n) for n in node["required"]))
        return node

    if not shown:
        return schema, {}
    return rewritten(schema, rename), {legal: name for name, legal in shown.items()}


def with_real_names(
    value: Any, real_names: Mapping[str, str], schema: Schema, depth: int = MAX_DEPTH
) -> Any:
    """Return arguments under the server's own names. `schema` is the server's own too."""
    if not depth:
        return value
    if isinstance(value, str) and "string" not in schema.types:
        parsed = as_json(value)
        if schema.types & {"object", "array"} and isinstance(parsed, dict | list):
            value = parsed
    if isinstance(value, list):
        return [
            with_real_names(each, real_names, schema.child(index), depth - 1)
            for index, each in enumerate(value)
        ]
    if not isinstance(value, Mapping):
        return value
    restored = {}
    for key, each in value.items():
        name = real_names.get(key, key)
        if name not in schema.properties:  # a key of a free-form map
            name = key
        restored[name] = with_real_names(each, real_names, schema.child(name), depth - 1)
    return restored


def _titled(rule: Any, name: str) -> Any:
    """Keep the real name in sight, since descriptions and prices use it."""
    return {"title": name} | rule if isinstance(rule, dict) else rule
