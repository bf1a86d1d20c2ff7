"""Reads a model request for what raises its rates, and for what no hold can bound.

It takes the body of a request in any of the three APIs, from any sender, so it trusts no shape.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec import Struct

from cron_runner.spend.amounts import TOO_MANY_TOKENS
from cron_runner.spend.json_values import look_up

STANDARD_MODES = {
    "service_tier": {"default", "standard", "standard_only", "on_demand", "scale"},
    "speed": {"standard"},
    "inference_geo": {"global", "not_available"},
    "prompt_cache_options.ttl": {"30m"},
}
"""The fields that choose a rate, each with the values that are billed at the standard one."""

_OWN_TOOLS = "runs the provider's own tools, whose fees and tokens have no bound"
_STORED = "brings in stored or fetched input, whose size is unknown"
_PAST_THE_CAP = "bills output beyond the cap"
_OTHER_MODEL = "lets another model answer, at another price"
_MEDIA = "is billed at rates other than those for text"
_COMPACTION = "has the provider summarize the history, which it bills on top"

_UNBOUNDED_FIELDS = {
    "mcp_servers": _OWN_TOOLS,
    "container": _OWN_TOOLS,
    "web_search_options": _OWN_TOOLS,
    "search_parameters": _OWN_TOOLS,
    "enable_search": _OWN_TOOLS,
    "plugins": _OWN_TOOLS,
    "previous_response_id": _STORED,
    "conversation": _STORED,
    "prompt": _STORED,
    "preset": _STORED,
    "thread.previous_message_id": _STORED,
    "extra_body.google.cached_content": _STORED,
    "n": _PAST_THE_CAP,
    "best_of": _PAST_THE_CAP,
    "n_predict": _PAST_THE_CAP,
    "max_new_tokens": _PAST_THE_CAP,
    "prediction": _PAST_THE_CAP,
    "reasoning.mode": _PAST_THE_CAP,
    "models": _OTHER_MODEL,
    "fallbacks": _OTHER_MODEL,
    "audio": _MEDIA,
    "modalities": _MEDIA,
    "compaction": _COMPACTION,
    "context_management": _COMPACTION,
}
_IS_HARMLESS: dict[str, Callable[[Any], bool]] = {
    "n": lambda count: count == 1,
    "best_of": lambda count: count == 1,
    "reasoning.mode": lambda mode: mode == "standard",
    "modalities": lambda kinds: kinds == ["text"],
    "search_parameters": lambda search: look_up(search, "mode") == "off",
    "plugins": lambda plugins: isinstance(plugins, list) and all(map(_is_free_plugin, plugins)),
    "context_management": lambda settings: "compact" not in str(settings),
}
_UNBOUNDED_NAMES = {
    re.compile(r":online|-search-(preview|api)|deep-research|multi-agent"): _OWN_TOOLS,
    re.compile(r"(^|/)sonar(-|$)|^(groq/)?compound(-|$)"): _OWN_TOOLS,
    re.compile(r"@preset/"): _STORED,
}
_UNBOUNDED_PARTS = dict.fromkeys(("item_reference", "input_file", "file", "document"), _STORED)
_UNBOUNDED_PARTS |= dict.fromkeys(("input_audio", "audio_url", "input_video", "video_url"), _MEDIA)

# A list of what is safe, since providers keep adding tools of their own.
_CLIENT_TOOL = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|computer\w*|(bash|text_editor|memory)_\d+"
)
_IMAGES = ("image", "image_url", "input_image")
_THINKING_BUDGETS = ("thinking_budget", "reasoning.max_tokens")

Path = tuple[str | int, ...]


class Unknown(Struct, frozen=True):
    """A part of a request whose cost is not known."""

    path: Path
    """Where it is in the request, so that a caller can point at it or take it out."""
    reason: str
    remedy: str = "remove it"
    is_optional: bool = False
    """The request still asks the same question without it."""


def modes_in(fields: Any) -> dict[str, str]:
    """The modes that a request or a reply names, standard ones included."""
    named = {field: look_up(fields, field) for field in STANDARD_MODES}
    modes = {field: mode_name(field, value) for field, value in named.items() if value}
    return {field: value for field, value in modes.items() if value != "auto"}


def mode_name(field: str, value: object) -> str:
    """The one spelling of a mode's value, which is also safe to print."""
    name = re.sub(r"[^a-z0-9_.-]", "?", str(value).strip().lower()[:40])
    return "priority" if (field, name) == ("service_tier", "fast") else name


def unbounded_parts(request: Mapping[str, Any]) -> Iterator[Unknown]:
    """Each part of the request that can cost more than its bytes and its cap show."""
    name = str(request.get("model")).lower()
    for pattern, reason in _UNBOUNDED_NAMES.items():
        if pattern.search(name):
            yield Unknown(("model",), f"this model {reason}", "choose another")
    for field, reason in _UNBOUNDED_FIELDS.items():
        value = look_up(request, field)
        is_set = bool(value) or value == {}
        if is_set and not (field in _IS_HARMLESS and _IS_HARMLESS[field](value)):
            is_optional = reason in (_OWN_TOOLS, _OTHER_MODEL, _COMPACTION)
            yield Unknown(tuple(field.split(".")), f"`{field}` {reason}", is_optional=is_optional)
    for path, part in _parts(request):
        kind = str(part.get("type"))
        if path[-2] == "tools" and not _is_client_tool(part):
            reason = f"the tool `{mode_name('type', kind)}` {_OWN_TOOLS}"
            yield Unknown(path, reason, is_optional=True)
        elif kind in _UNBOUNDED_PARTS and look_up(part, "source.type") != "text":
            yield Unknown(path, f"a part of type `{kind}` {_UNBOUNDED_PARTS[kind]}")
        elif kind in _IMAGES and not _is_inline(part):
            yield Unknown(path, f"an image that is not inline {_STORED}")


def inline_images(request: Mapping[str, Any]) -> Iterator[str]:
    """Yield the text of each image that the request itself holds."""
    for _, part in _parts(request):
        if part.get("type") in _IMAGES and _is_inline(part):
            url = look_up(part, "image_url.url") or part.get("image_url")
            text = look_up(part, "source.data") if part["type"] == "image" else url
            yield text if isinstance(text, str) else ""


def caches_for_an_hour(request: Mapping[str, Any]) -> bool:
    marked = [request, *(part for _, part in _parts(request))]
    return any(look_up(each, "cache_control.ttl") not in (None, "5m") for each in marked)


def uncapped_thinking_tokens(request: Mapping[str, Any]) -> int:
    """The tokens of a thinking budget that some providers count apart from the cap."""
    budgets = (look_up(request, field) for field in _THINKING_BUDGETS)
    total = sum(budget for budget in budgets if type(budget) is int and budget > 0)
    return min(total, TOO_MANY_TOKENS)


def _parts(request: Mapping[str, Any]) -> Iterator[tuple[Path, Mapping[str, Any]]]:
    """Every tool, message and content part, but nothing inside a schema or a call's arguments."""
    pending: list[tuple[Path, Mapping[str, Any]]] = [((), request)]
    while pending:
        path, holder = pending.pop()
        for key in "tools", "system", "messages", "input", "content", "output":
            items = holder.get(key)
            for index, item in enumerate(items if isinstance(items, list) else ()):
                if isinstance(item, dict):
                    pending.append(((*path, key, index), item))
                    yield pending[-1]


def _is_client_tool(tool: Mapping[str, Any]) -> bool:
    if tool.get("execution") == "client" or look_up(tool, "environment.type") == "local":
        return True
    if tool.get("type") is None:  # as Anthropic's functions are written
        return "input_schema" in tool or "function" in tool
    return bool(_CLIENT_TOOL.fullmatch(str(tool["type"])))


def _is_inline(image: Mapping[str, Any]) -> bool:
    url = look_up(image, "image_url.url") or image.get("image_url")
    return look_up(image, "source.type") == "base64" or str(url).startswith("data:")


def _is_free_plugin(plugin: Any) -> bool:
    is_off = look_up(plugin, "enabled") is False
    return is_off or look_up(plugin, "id") in ("response-healing", "context-compression")
