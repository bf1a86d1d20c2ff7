"""Adapts a tool's input schema to what providers accept. The server still checks the call."""

from typing import Any

from cron_runner.spend.prices import look_up

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_ROOT = (*_COMBINATORS, "$ref", "enum", "const", "not", "if", "then", "else")
_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_DATA = ("default", "examples", "const", "enum")
_REJECTED_BY_GEMINI = ("propertyNames",)


def adapt(schema: dict[str, Any], provider: str) -> dict[str, Any]:
    unwanted = ("$schema", *(_REJECTED_BY_GEMINI if provider == "gemini" else ()))
    root = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_ROOT}
    properties, required = _fields(schema, schema, depth=8)
    root |= {"type": "object", "properties": properties, "required": required}
    if not required:
        del root["required"]
    cleaned: dict[str, Any] = _cleaned(root, unwanted)
    return cleaned


def _fields(schema: Any, root: dict[str, Any], depth: int) -> tuple[dict[str, Any], list[str]]:
    """One object with the properties of every alternative: a root of several fails the request."""
    if not isinstance(schema, dict) or not depth:
        return {}, []
    properties, required = dict(schema.get("properties") or {}), list(schema.get("required") or ())
    target = look_up(root, str(schema.get("$ref")).removeprefix("#/").replace("/", "."))
    branches = [(key, branch) for key in _COMBINATORS for branch in schema.get(key) or ()]
    for combinator, branch in [("allOf", target), *branches]:
        more, also_required = _fields(branch, root, depth // 2)
        for name, rule in more.items():
            is_new = properties.setdefault(name, rule) == rule
            properties[name] = rule if is_new else {"anyOf": [properties[name], rule]}
        required += also_required if combinator == "allOf" else []
    return properties, [name for name in dict.fromkeys(required) if name in properties]


def _cleaned(schema: Any, unwanted: tuple[str, ...]) -> Any:
    if isinstance(schema, list):
        return [_cleaned(each, unwanted) for each in schema]
    if not isinstance(schema, dict):
        return schema
    cleaned: dict[str, Any] = {}
    for key, value in schema.items():
        if key in _MAPS_OF_SCHEMAS and isinstance(value, dict):
            cleaned[key] = {name: _cleaned(each, unwanted) for name, each in value.items()}
        elif key not in unwanted:
            cleaned[key] = value if key in _DATA else _cleaned(value, unwanted)
    if cleaned.get("type") == "array":
        cleaned.setdefault("items", {})  # OpenAI and Gemini insist on it
    return cleaned
