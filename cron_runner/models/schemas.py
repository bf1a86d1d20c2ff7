"""Adapts a tool's input schema to what providers accept. The server still checks the call."""

import json
from typing import Any

from cron_runner.models.schema_repair import repair, rewritten
from cron_runner.spend.json_values import target_of

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_ROOT = (*_COMBINATORS, "$ref", "enum", "const", "not", "if", "then", "else")


def adapt(schema: dict[str, Any], model_label: str) -> dict[str, Any]:
    """Return a schema for the model `PROVIDER/NAME`. Gemini is known by either part."""
    schema, _ = repair(schema)
    root = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_ROOT}
    properties, required = _fields(schema, schema, depth=8)
    root |= {"type": "object", "properties": properties, "required": required}
    if not required:
        del root["required"]
    adapted: dict[str, Any] = rewritten(root, _for_any_provider)
    if "gemini" in model_label.lower():
        adapted = rewritten(adapted, _for_gemini)
    return adapted


def _fields(schema: Any, root: dict[str, Any], depth: int) -> tuple[dict[str, Any], list[str]]:
    """One object with the properties of every alternative: a root of several fails the request."""
    if not isinstance(schema, dict) or not depth:
        return {}, []
    properties, required = dict(schema.get("properties", {})), list(schema.get("required", ()))
    branches = [(key, branch) for key in _COMBINATORS for branch in schema.get(key, ())]
    for combinator, branch in [("allOf", target_of(schema.get("$ref"), root)), *branches]:
        more, also_required = _fields(branch, root, depth // 2)
        for name, rule in more.items():
            is_new = properties.setdefault(name, rule) == rule
            properties[name] = rule if is_new else {"anyOf": [properties[name], rule]}
        required += also_required if combinator == "allOf" else []
    return properties, [name for name in dict.fromkeys(required) if name in properties]


def _for_any_provider(schema: dict[str, Any]) -> dict[str, Any]:
    schema.pop("propertyNames", None)  # Gemini rejects it, and a proxy may give Gemini any name
    types = schema.get("type", ())
    if "array" in types and not isinstance(schema.get("items"), dict):
        schema["items"] = {}  # OpenAI and Gemini insist on it
    for name, rule in schema.get("properties", {}).items():
        if rule is True:
            schema["properties"][name] = {}
    return schema


def _for_gemini(schema: dict[str, Any]) -> dict[str, Any]:
    """Gemini's own schemas take only text in an enum, and require only listed properties."""
    if not all(isinstance(each, str) and each for each in schema.get("enum", ())):
        choices = f"One of: {json.dumps(schema.pop('enum'), ensure_ascii=False)}"
        schema["description"] = f"{schema.get('description', '')} {choices}".strip()
    if "required" in schema:
        listed = schema.get("properties", ())
        schema["required"] = [name for name in schema["required"] if name in listed]
    return schema
