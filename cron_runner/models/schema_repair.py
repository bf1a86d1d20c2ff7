"""Rewrites a tool's schema as valid JSON Schema, draft 2020-12.

What has a meaning in an older draft is translated. What has none is dropped: the server still
checks each call.
"""

import math
import re
import warnings
from collections.abc import Callable
from typing import Any

from cron_runner.spend.json_values import target_of

ONE_SCHEMA = (
    *("items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else"),
    *("unevaluatedItems", "unevaluatedProperties", "contentSchema"),
)
LISTS_OF_SCHEMAS = ("allOf", "anyOf", "oneOf", "prefixItems")
MAPS_OF_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")

_TYPES = {
    name: name for name in ("string", "number", "integer", "boolean", "array", "object", "null")
}
_TYPES |= {"str": "string", "text": "string", "int": "integer", "long": "integer", "none": "null"}
_TYPES |= {"float": "number", "double": "number", "decimal": "number", "bool": "boolean"}
_TYPES |= {"list": "array", "tuple": "array", "dict": "object", "map": "object"}
# These name a draft or change what a $ref means, or are read along with another keyword.
_DROPPED = {"$schema", "$id", "id", "$anchor", "$vocabulary", "additionalItems", "dependencies"}
_DROPPED |= {"$dynamicRef", "$dynamicAnchor", "$recursiveRef", "$recursiveAnchor"}
_PLAIN_REF = re.compile(r"#(/(\$defs|definitions)/[\w.-]+)?", re.ASCII)
_INVALID = object()


def repair(schema: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Return the repaired schema, and the keywords that were not valid."""
    repairer = _Repairer(schema)
    repaired = repairer.schema(schema)
    while repairer.unmoved:
        name, target = repairer.unmoved.pop()
        repaired.setdefault("$defs", {})[name] = repairer.schema(target)
    return repaired, sorted(repairer.faults)


def rewritten(schema: Any, change: Callable[[dict[str, Any]], dict[str, Any]]) -> Any:
    """Apply a change to a valid schema, and to each schema within it."""
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for key, value in schema.items():
        if key in ONE_SCHEMA:
            copy[key] = rewritten(value, change)
        elif key in LISTS_OF_SCHEMAS:
            copy[key] = [rewritten(each, change) for each in value]
        elif key in MAPS_OF_SCHEMAS:
            copy[key] = {name: rewritten(each, change) for name, each in value.items()}
    return change(copy)


class _Repairer:
    def __init__(self, root: dict[str, Any]) -> None:
        self.faults: set[str] = set()
        self.unmoved: list[tuple[str, Any]] = []
        """The targets that are still to be copied into $defs, each with its name there."""
        self._root = root
        self._moved: dict[str, str] = {}

    def schema(self, given: Any) -> Any:
        if isinstance(given, bool):
            return given
        if not isinstance(given, dict):
            self.faults.add("type")
            return self.schema({"type": given}) if isinstance(given, str) else {}
        repaired = {}
        for key, value in self._translated(given).items():
            if key in _DROPPED:
                continue
            if (valid := self._value(key, value)) is _INVALID:
                self.faults.add(key)
            else:
                repaired[key] = valid
        return repaired

    def _translated(self, given: dict[str, Any]) -> dict[str, Any]:
        """Put the forms of older drafts into today's."""
        schema = dict(given)
        if isinstance(schema.get("items"), list):
            self.faults.add("items")
            if positions := schema["items"]:
                schema["prefixItems"] = positions
            schema["items"] = schema.get("additionalItems", {})
        for flag, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
            if schema.get(flag) is True and bound in schema:
                self.faults.add(flag)
                schema[flag] = schema.pop(bound)
        if isinstance(properties := schema.get("properties"), dict):
            rules = {name: rule for name, rule in properties.items() if isinstance(rule, dict)}
            if marked := [name for name, rule in rules.items() if rule.get("required") is True]:
                listed = schema.get("required")
                schema["required"] = [*(listed if isinstance(listed, list) else ()), *marked]
        return schema

    def _value(self, key: str, value: Any) -> Any:
        if key in ONE_SCHEMA:
            return self.schema(value)
        if key in LISTS_OF_SCHEMAS:
            return list(map(self.schema, value)) if isinstance(value, list) and value else _INVALID
        if key in MAPS_OF_SCHEMAS:
            if not isinstance(value, dict):
                return _INVALID
            if key == "patternProperties" and not all(map(_is_pattern, value)):
                return _INVALID
            return {name: self.schema(each) for name, each in value.items()}
        if key == "$ref":
            return self._ref(value)
        if key in ("type", "required"):
            valid = _type(value) if key == "type" else _names(value)
            if valid != value:
                self.faults.add(key)
            return valid
        return value if key not in _CHECKS or _CHECKS[key](value) else _INVALID

    def _ref(self, ref: Any) -> Any:
        """Point only into $defs, since any other place may be moved or renamed."""
        target = target_of(ref, self._root)
        if not isinstance(target, dict | bool):
            return _INVALID
        holder = target_of(ref.rpartition("/")[0] or "#", self._root)
        if _PLAIN_REF.fullmatch(ref) and isinstance(holder, dict):
            return ref
        if ref not in self._moved:
            name = f"ref{len(self._moved) + 1}"
            while target_of(f"#/$defs/{name}", self._root) is not None:
                name += "_"
            self._moved[ref] = name
            self.unmoved.append((name, target))
        return f"#/$defs/{self._moved[ref]}"


def _type(value: Any) -> Any:
    written = value if isinstance(value, list) else [value]
    names = [_TYPES.get(str(each).lower()) for each in written]
    if not names or None in names:
        return _INVALID
    return list(dict.fromkeys(names)) if isinstance(value, list) else names[0]


def _names(value: Any) -> Any:
    if not isinstance(value, list):
        return _INVALID
    return list(dict.fromkeys(each for each in value if isinstance(each, str)))


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_count(value: Any) -> bool:
    return _is_number(value) and value >= 0 and value == int(value)


def _is_pattern(value: Any) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(value)
    except (re.error, TypeError, OverflowError, RecursionError):
        return False
    return True


def _is_map_of_names(value: Any) -> bool:
    return isinstance(value, dict) and all(_names(each) == each for each in value.values())


_CHECKS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), _is_count),
    **dict.fromkeys(("minProperties", "maxProperties", "minContains", "maxContains"), _is_count),
    **dict.fromkeys(
        ("title", "description", "format", "$comment", "contentEncoding", "contentMediaType"),
        lambda value: isinstance(value, str),
    ),
    **dict.fromkeys(
        ("uniqueItems", "deprecated", "readOnly", "writeOnly"),
        lambda value: isinstance(value, bool),
    ),
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "enum": lambda value: isinstance(value, list) and bool(value),
    "examples": lambda value: isinstance(value, list),
    "pattern": _is_pattern,
    "dependentRequired": _is_map_of_names,
}
