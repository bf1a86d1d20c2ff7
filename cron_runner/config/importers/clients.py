"""Servers from other clients' files: Claude, Codex, Cursor, Gemini CLI, VS Code and Hermes."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from cron_runner.config.errors import ConfigError
from cron_runner.config.importers import codex, gemini
from cron_runner.config.importers.narrowing import is_true, server_narrowing
from cron_runner.config.importers.policy import Policy, read_policy
from cron_runner.config.parse import files
from cron_runner.config.parse.nodes import Node
from cron_runner.config.parse.settings import without_foreign_keys
from cron_runner.config.parse.toml import read_toml
from cron_runner.config.parse.values import COST_KEYS
from cron_runner.config.resolve.layers import Layer
from cron_runner.config.schema.servers import ServerEntry
from cron_runner.config.variables import workspace

_ADDRESSES = ("command", "url", "httpUrl", "serverUrl")
_OAUTH_KEYS = {"clientId": "client_id", "clientSecret": "client_secret"}
_OAUTH_KEYS |= {"redirectUri": "redirect_uri", "callbackPort": "redirect_port"}


class ClientFile(Struct, frozen=True):
    servers: dict[str, Layer]
    policy: Policy


def read_client_file(path: Path) -> ClientFile:
    is_toml = path.suffix.lower() == ".toml"
    root = read_toml(path) if is_toml else files.read(path)
    table = _table_of_servers(root)
    nodes = _bare_servers(root) if table is None else table.entries
    policy = read_policy(root.without(nodes) if table is None else root)
    if table is None and not (nodes or policy.has_keys):
        raise root.error(
            "has no servers, by themselves or under `mcpServers`, `servers` or `mcp_servers`; "
            "take it out of `include`"
        )
    is_ours = not is_toml and "mcp_servers" in root.entries
    is_geminis = not is_ours and gemini.is_its_file(path, root)
    layers = {}
    for name, node in nodes.items():
        try:
            if is_toml:
                node = codex.server_keys(node)
            elif is_geminis:
                node = gemini.server_keys(node)
            node, restrictions = server_narrowing(node)
            layer = Layer(node) if is_ours else _layer(node, path)
            layers[name] = replace(layer, restrictions=restrictions, is_included=True)
        except ConfigError as error:
            layers[name] = Layer(Node(None, node.place), problems=error.problems)
    return ClientFile(layers, policy)


def policy_layers(included: Sequence[ClientFile], server: str) -> Iterator[Layer]:
    """Yield what each file's own settings say of a server.

    A setting that names the server holds wherever that is defined. Any other is about the file's
    own servers or, in a file with none, about those of all included files.
    """
    is_included = any(server in each.servers for each in included)
    for file in included:
        is_own = server in file.servers if file.servers else is_included
        if layer := file.policy.layer(server, is_own=is_own):
            yield layer


def _table_of_servers(root: Node) -> Node | None:
    named = root["mcpServers"]  # a plugin's manifest may name files here
    if named.value and not isinstance(named.value, dict):
        raise named.error("holds no servers itself; if it names a file, include that instead")
    for table in root["mcp_servers"], named, root["servers"], root["mcp"]["servers"]:
        if not table.is_unset and not _is_server(table):
            return table
    return next((root[key] for key in ("mcp_servers", "mcpServers") if key in root.entries), None)


def _bare_servers(root: Node) -> dict[str, Node]:
    """Return the servers of a Claude Code plugin's file, which stand at its top level."""
    return {name: node for name, node in root.entries.items() if _is_server(node)}


def _is_server(node: Node) -> bool:
    is_hook = node["type"].value == "command"  # such as Claude Code's `statusLine`
    return not is_hook and any(isinstance(node[key].value, str) for key in _ADDRESSES)


def _project_of(path: Path) -> Path | None:
    """Return the folder in which the file's own client would start the servers."""
    folder = path.parent
    if folder.name in (".codex", ".gemini"):
        is_the_users = str(folder.parent) == os.path.expanduser("~")
        return None if is_the_users else folder.parent
    if folder.name in (".vscode", ".cursor", ".claude-plugin"):
        return folder.parent
    return folder if path.name == ".mcp.json" else None


def _layer(node: Node, path: Path) -> Layer:
    keys = dict(without_foreign_keys(node, ServerEntry.model_fields, COST_KEYS).entries)
    keys.pop("sandbox", None)  # the other client's own, which must not lift ours
    for key in "serverUrl", "httpUrl":
        if node.sets(key):
            keys["url"] = node[key]
    if not node["envFile"].is_unset and node["env"].is_unset:
        remedy = "is not read; put its variables in .env, and list them under this server's `env`"
        keys["env"] = replace(node["envFile"], fault=remedy, is_expanded=True)
    if isinstance(oauth := node["oauth"].value, dict):
        renamed = {_OAUTH_KEYS.get(key, key): value for key, value in oauth.items()}
        keys["oauth"] = node["oauth"].with_value(renamed)
        if node["oauth"].sets("enabled") and is_true(oauth["enabled"]):
            keys.setdefault("auth", oauth["enabled"].with_value("oauth"))
    project = _project_of(path)
    context = dict.fromkeys(["CLAUDE_PLUGIN_ROOT", "extensionPath"], str(project or path.parent))
    if project:
        context |= workspace(project) | {"CLAUDE_PROJECT_DIR": str(project)}
    if project and "command" in keys:
        keys |= _paths_in(project, node)
    return Layer(node.with_value(keys), context)


def _paths_in(project: Path, node: Node) -> dict[str, Node]:
    """Return a server's `cwd` and `command` where they are relative to its project."""
    keys = {}
    cwd, command = node["cwd"].value or "", node["command"].value
    if isinstance(cwd, str) and not cwd.startswith(("$", "~")):
        keys["cwd"] = node["cwd"].with_value(str(project / cwd))
    if isinstance(command, str) and re.match(r"\.\.?/", command):
        folder = keys.get("cwd", node["cwd"]).value
        keys["command"] = node["command"].with_value(os.path.join(str(folder), command))
    return keys
