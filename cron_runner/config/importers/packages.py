"""Portable packages, as the Agent Plugins 1.0.0 specification defines them."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from msgspec import Struct
from pydantic import StringConstraints

from cron_runner.config.errors import ConfigError, Place, Problem, collected_in
from cron_runner.config.parse import files
from cron_runner.config.parse.nodes import Node
from cron_runner.config.parse.settings import Settings, validate
from cron_runner.config.parse.values import TextMap, Url
from cron_runner.config.resolve.layers import Layer
from cron_runner.spend.spelling import suggestion

_SCHEMA = "https://agent-plugins.org/schemas/1.0.0/{}.schema.json"
_NAMESPACE = "com.nousresearch.hermes"
_NATIVE_NAMES = {"costs": "tool_costs"} | {
    key: key for key in ("trust", "timeout", "spend_limit", "cost_unit")
}
_UNUSED = ("app", "requires", "liveness")
_PLACEHOLDER = re.compile(r"\$\{(PLUGIN_ROOT|PLUGIN_DATA)\}")


class _Author(Settings):
    name: str = ""
    email: str = ""
    url: str = ""


class _Manifest(Settings):
    name: Annotated[
        str, StringConstraints(max_length=64, pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$")
    ]
    version: str = ""
    description: str = ""
    author: _Author | None = None
    homepage: str = ""
    repository: str = ""
    license: str = ""
    keywords: tuple[str, ...] = ()


class _Typed(Settings):
    type: Literal["stdio", "streamable-http", "sse"]


class _Local(_Typed):
    command: str
    args: tuple[str, ...] = ()
    env: TextMap = {}
    cwd: str = ""


class _Remote(_Typed):
    url: Url
    headers: TextMap = {}


class Package(Struct, frozen=True):
    name: str
    servers: dict[str, Layer]
    warnings: list[Problem]


def load_package(folder: Path, data_root: Path) -> Package:
    """Read a package. An error in a server's entry goes in its layer, and any other is raised."""
    root = folder.resolve()
    manifest = _document(root, "plugin")
    name = validate(_Manifest, manifest.only(_Manifest.model_fields)).name
    if "--" in name or ".." in name:
        raise manifest["name"].error("must not hold `--` or `..`; rename the package")
    known = {"$schema", "extensions", *_Manifest.model_fields}
    ignored = [node for key, node in manifest.entries.items() if key not in known]
    if not isinstance(manifest["extensions"].value, dict | None):
        ignored.append(manifest["extensions"])
    warnings = [node.problem("is not part of a manifest, and is ignored") for node in ignored]
    entries, extras = _server_entries(root), _extension(manifest)
    for unknown in extras.keys() - entries.keys():
        raise extras[unknown].error(f"is not in mcp.json{suggestion(unknown, entries)}")
    places = {"PLUGIN_ROOT": str(root), "PLUGIN_DATA": str(data_root.resolve() / name)}
    layers = {key: _layer(node, extras.get(key), places) for key, node in entries.items()}
    return Package(name, layers, warnings)


def server_names(folder: Path) -> list[str]:
    """Return the servers that a package declares, even if it is broken."""
    try:
        return list(files.read(folder / "mcp.json")["mcpServers"].entries)
    except ConfigError:
        return []


def _document(root: Path, kind: str) -> Node:
    path = root / f"{kind}.json"
    if not path.resolve().is_relative_to(root):
        raise ConfigError.at(Place(path), "leads out of the package; put the file itself here")
    document = files.read(path)
    if document["$schema"].value != _SCHEMA.format(kind):
        raise document["$schema"].error(f"must be {_SCHEMA.format(kind)}")
    return document


def _server_entries(root: Path) -> dict[str, Node]:
    if not os.path.lexists(root / "mcp.json"):
        return {}
    document = _document(root, "mcp")
    if document.entries.keys() != {"$schema", "mcpServers"}:
        raise document.error("must have the keys `$schema` and `mcpServers`, and no others")
    return document["mcpServers"].entries


def _extension(manifest: Node) -> dict[str, Node]:
    extensions = manifest["extensions"]
    ours = extensions[_NAMESPACE]
    if extensions.fault or ours.fault:
        raise ConfigError(*extensions.faults())
    return ours["servers"].entries if ours.entries else {}


def _layer(entry: Node, extras: Node | None, places: dict[str, str]) -> Layer:
    problems: list[Problem] = []
    keys: dict[str, Node] = {}
    with collected_in(problems):
        validate(_Typed, entry.only(["type"]))
        keys |= _local(entry, places) if entry["type"].value == "stdio" else _remote(entry)
    with collected_in(problems):
        for key, node in (extras.entries if extras else {}).items():
            if key in _NATIVE_NAMES:
                keys[_NATIVE_NAMES[key]] = node
            elif key not in _UNUSED:
                problems.append(node.problem(f"unknown key{suggestion(key, _NATIVE_NAMES)}"))
    return Layer(Node(keys, entry.place), places, is_package=True, problems=problems)


def _local(entry: Node, places: dict[str, str]) -> dict[str, Node]:
    def fill(text: Any) -> str:
        return _PLACEHOLDER.sub(lambda found: places[found[1]], text)

    local, keys = validate(_Local, entry), dict(entry.entries)
    root = places["PLUGIN_ROOT"]
    if local.env.keys() & places:
        raise entry["env"].error("must not set PLUGIN_ROOT or PLUGIN_DATA; remove them")
    if local.command.startswith("./"):
        keys["command"] = _inside(root, local.command, entry["command"])
    elif re.search(r"[\s/]", local.command):
        raise entry["command"].error("must be a bare name, or a path that starts with ./")
    start = re.match(r"\./|\$\{(PLUGIN_ROOT|PLUGIN_DATA)\}(/|$)", local.cwd or "./")
    if not start:
        raise entry["cwd"].error("must start with ./, ${PLUGIN_ROOT} or ${PLUGIN_DATA}")
    keys["cwd"] = _inside(places[start[1] or "PLUGIN_ROOT"], fill(local.cwd), entry["cwd"])
    keys["args"] = entry["args"].with_text(lambda node, text: node.with_value(fill(text)))
    return keys


def _inside(base: str, path: str, node: Node) -> Node:
    resolved = Path(base, path).resolve()
    if not resolved.is_relative_to(base):
        raise node.error(f"{node.value!r} leads out of the package; keep it inside")
    return node.with_value(str(resolved))


def _remote(entry: Node) -> dict[str, Node]:
    remote = validate(_Remote, entry)
    url = urlsplit(remote.url)
    if "@" in url.netloc or url.fragment:
        raise entry["url"].error("must hold no user name and no fragment; remove them")
    if url.scheme != "https" and not _is_loopback(url.hostname or ""):
        raise entry["url"].error("must use https, unless it is on loopback")
    if len({name.lower() for name in remote.headers}) < len(remote.headers):
        raise entry["headers"].error("names a header twice; keep only one")
    return entry.entries


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
