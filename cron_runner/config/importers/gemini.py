"""Translates a server's entry in Gemini CLI's settings.json into our keys."""

import re
from pathlib import Path

from cron_runner.config.parse.nodes import Node
from cron_runner.config.parse.values import in_seconds

_BARE_VARIABLE = re.compile(r"\$([A-Za-z_][A-Za-z0-9_]*)")


def is_its_file(path: Path, root: Node) -> bool:
    """Tell Gemini CLI's file from the others with `mcpServers`, by its name or by its own keys."""
    if path.parent.name == ".gemini" or path.name == "settings.json" or "gemini" in path.name:
        return root.sets("mcpServers")
    return root["mcp"].sets("allowed", "excluded") or any(
        each.sets("httpUrl", "includeTools", "excludeTools")
        or each["trust"].value in ("true", "false")
        for each in root["mcpServers"].entries.values()
    )


def server_keys(node: Node) -> Node:
    node = node.with_text(_with_braces)
    keys = dict(node.entries)
    if node.sets("timeout"):
        keys["timeout"] = in_seconds(node["timeout"])
    # With no `type`, Gemini CLI finds out by trying, and we send nothing twice.
    is_sse = re.search(r"/sse/?(\?|$)", str(node["url"].value))
    if is_sse and not node.sets("type", "httpUrl"):
        keys["type"] = node["url"].with_value("sse")
    return node.with_value(keys)


def _with_braces(node: Node, text: str) -> Node:
    """Write `$NAME` as `${NAME}`."""
    return node.with_value(_BARE_VARIABLE.sub(r"${\1}", text)) if "$" in text else node
