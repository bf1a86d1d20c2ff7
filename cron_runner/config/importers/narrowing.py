"""The keys with which other clients narrow one server. Each is honoured, or is an error.

Keys are read in every client's file, whoever defined them: people copy them from one to another.
A key that only looks like one of them is an error too, since passing it over could cost money.
"""

import re

from cron_runner.config.errors import ConfigError
from cron_runner.config.parse.nodes import Node
from cron_runner.config.schema.servers import Restriction, ServerEntry
from cron_runner.spend.spelling import folded

# Keys are in the form that `folded` gives.
_ONLY_TOOLS = {"includetools", "enabledtools", "allowedtools"}
NOT_TOOLS = {"excludetools", "excludedtools", "disabledtools", "disallowedtools"}
NOT_TOOLS |= {"deniedtools", "blockedtools"}
# These let more run without a question, or are about something else than tools.
_HARMLESS = {"autoapprove", "alwaysallow", "sandboxenabled", "allowedtools", "tools.allowed"}
_HARMLESS |= {"mcp.autoallowinheadless"}

NARROWING_WORDS = (
    "exclud|includ|disabl|enabl|den[yi]|block|allow|whitelist|blacklist|forbid|restrict"
)
_SUSPECT_IN_A_SERVER = re.compile(f"{NARROWING_WORDS}|approv|permi|confirm|filter|readonly|polic")


def server_narrowing(node: Node) -> tuple[Node, list[Restriction]]:
    """Return a server's entry with its switches in our words, and its limits on tools."""
    keys, restrictions = dict(node.entries), []
    for key, value in node.entries.items():
        if value.is_unset:
            continue
        name = folded(key)
        if name in _ONLY_TOOLS or (name == "tools" and isinstance(value.value, list)):
            restrictions.append(
                Restriction(value.place, listed_names(keys.pop(key)), is_allow_list=True)
            )
        elif name in NOT_TOOLS:
            restrictions.append(Restriction(value.place, listed_names(keys.pop(key))))
        elif name == "disabled":
            if is_true(keys.pop(key)):
                keys["enabled"] = value.with_value("false")
        elif key == "trust" and value.value in ("true", "false"):
            keys[key] = value.with_value("untrusted" if value.value == "false" else "")
        elif key not in (*ServerEntry.model_fields, "default_tools_approval_mode"):
            refuse_if_suspect(value, name, _SUSPECT_IN_A_SERVER.search(name))
    return _with_tool_table(node.with_value(keys), restrictions)


def _with_tool_table(node: Node, found: list[Restriction]) -> tuple[Node, list[Restriction]]:
    """Read `tools`, which holds Hermes' filter or Codex's approval mode for each tool."""
    keys, table = dict(node.without(["default_tools_approval_mode"]).entries), node["tools"]
    modes = {}
    for tool, settings in table.entries.items():
        if isinstance(settings.value, dict) and tool not in ("resources", "prompts"):
            for key, value in settings.without(["approval_mode"]).entries.items():
                if key != "enabled":
                    refuse_if_suspect(value, key, _SUSPECT_IN_A_SERVER.search(key))
                elif not is_true(value):
                    found.append(Restriction(value.place, (tool,)))
            modes[tool] = _approval_mode(settings["approval_mode"])
            if modes[tool] in ("prompt", "writes"):
                found.append(Restriction(settings.place, (tool,), needs_approval=True))
    if table.sets("include") and "include" not in modes:
        found.append(Restriction(table.place, listed_names(table["include"]), is_allow_list=True))
    elif table.sets("exclude") and "exclude" not in modes:
        found.append(Restriction(table.place, listed_names(table["exclude"])))
    if modes:
        keys["tools"] = table.without(modes)
    default = node["default_tools_approval_mode"]
    approved = tuple(tool for tool, mode in modes.items() if mode == "approve")
    if _approval_mode(default) == "prompt":
        found.append(Restriction(default.place, approved, is_allow_list=True, needs_approval=True))
    elif _approval_mode(default) == "writes":
        keys["trust"] = default.with_value("untrusted")
        keys["approve"] = default.with_value([default.with_value(tool) for tool in approved])
    return node.with_value(keys), found


def _approval_mode(node: Node) -> str:
    if node.fault or node.value not in (None, "auto", "prompt", "writes", "approve"):
        raise node.error("write auto, prompt, writes or approve")
    return str(node.value or "auto")


def listed_names(node: Node) -> tuple[str, ...]:
    """Read a list of names. Gemini CLI takes `tool(arguments)` for the tool."""
    return tuple(name_in(each).partition("(")[0] for each in node.items)


def name_in(node: Node) -> str:
    if node.fault or not isinstance(node.value, str) or "," in node.value.partition("(")[0]:
        raise node.error(node.fault or 'write a list of names, such as ["a", "b"]')
    if "${" in node.value.partition("(")[0]:
        raise node.error("variables do not expand in this list; write the name itself")
    return node.value.strip()


def is_true(node: Node) -> bool:
    word = str(node.value).lower()
    if node.fault or word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise node.error(node.fault or "write true or false")
    return word in ("true", "yes", "on", "1")


def refuse_if_suspect(node: Node, name: str, suspicion: re.Match[str] | None) -> None:
    if suspicion and node.value and name not in _HARMLESS:
        raise not_honoured(node)


def not_honoured(node: Node) -> ConfigError:
    return node.error(
        "may narrow what runs, in a way that cannot be followed here; remove it, or write the "
        "servers in config.yaml, with `tools`, in place of this file"
    )
