"""Servers from other clients' files: Claude Desktop, Claude Code, Cursor, VS Code and Hermes."""

from pathlib import Path

from msgspec.structs import replace

from cron_runner.config.parse import files
from cron_runner.config.parse.nodes import Node
from cron_runner.config.parse.settings import without_foreign_keys
from cron_runner.config.parse.values import COST_KEYS
from cron_runner.config.resolve.layers import Layer
from cron_runner.config.schema.servers import ServerEntry
from cron_runner.config.variables import workspace


def included_servers(path: Path) -> dict[str, Layer]:
    root = files.read(path)
    if "mcp_servers" in root.entries:
        return {name: Layer(node) for name, node in root["mcp_servers"].entries.items()}
    for table in root["mcpServers"], root["servers"], root["mcp"]["servers"]:
        if not table.is_unset:
            return {name: _layer(node, _project_of(path)) for name, node in table.entries.items()}
    raise root.error("has no `mcpServers`, `servers` or `mcp_servers`; take it out of `include`")


def _project_of(path: Path) -> Path | None:
    """Return the folder in which the file's own client would start the servers."""
    if path.parent.name in (".vscode", ".cursor"):
        return path.parent.parent
    return path.parent if path.name == ".mcp.json" else None


def _layer(node: Node, project: Path | None) -> Layer:
    if not isinstance(node.value, dict) or node.fault:
        return Layer(node)
    keys = dict(without_foreign_keys(node, ServerEntry.model_fields, COST_KEYS).entries)
    keys.pop("sandbox", None)  # the other client's own, which must not lift ours
    if str(node["disabled"].value).lower() == "true":
        keys["enabled"] = node["disabled"].with_value("false")
    if not node["serverUrl"].is_unset:
        keys["url"] = node["serverUrl"]
    if not node["envFile"].is_unset and node["env"].is_unset:
        remedy = "is not read; put its variables in .env, and list them under this server's `env`"
        keys["env"] = replace(node["envFile"], fault=remedy, is_expanded=True)
    if project and "command" in keys:
        keys.setdefault("cwd", Node(str(project), node.place))
    return Layer(node.with_value(keys), workspace(project) if project else {})
