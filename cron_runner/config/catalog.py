"""Every server that a home defines, as layers, and the choice that one job makes among them."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from cron_runner.config.errors import ConfigError, Problem, collected_in
from cron_runner.config.importers.packages import load_package, server_names
from cron_runner.config.parse.nodes import Node
from cron_runner.config.parse.values import COST_KEYS
from cron_runner.config.resolve.layers import Layer, ServerResolver, is_misspelt_override
from cron_runner.config.schema.servers import Server
from cron_runner.spend.spelling import closest, is_near_miss, likely_meant, suggestion
from cron_runner.spend.terms import Terms

MAX_SERVERS = 100

_OFF = ("false", "no", "off")


class Selection(Struct):
    servers: dict[str, Server] = {}
    skipped: dict[str, ConfigError] = {}
    terms: dict[str, Terms] = {}
    """Of the skipped servers too, where their cost keys can be read."""
    problems: list[Problem] = []
    """What stops the job."""


class Catalog:
    def __init__(self, home: Path, config: Node, data_root: Path) -> None:
        self.layers: defaultdict[str, list[Layer]] = defaultdict(list)
        self.problems: list[Problem] = []
        """What stops every job that uses servers, since any limit may have been lost to it."""
        self.warnings: list[Problem] = []
        self.included: list[Path] = []
        self.packages: list[Path] = []
        self._home = home
        disabled = [node.value for node in config["plugins"]["disabled"].listed]
        missing = []
        for node in config["plugins"]["enabled"].listed:
            if not node.value or node.value in disabled:
                continue
            if folder := self._find_package(node):
                self._add_package(folder, node, data_root)
            else:
                missing.append(node)
        own: dict[str, Layer] = {}
        with collected_in(self.problems):
            own = _entries(config["mcp_servers"])
        if included := config["include"].listed:
            self._add_included(included, own)
        self._add(own)
        for node in missing:
            self._note_missing(node)

    def select(self, wanted: Node, resolver: ServerResolver) -> Selection:
        """Resolve the servers in `wanted`, a job's `mcp_servers`, or all if it is unset."""
        selection = Selection()
        is_named = not wanted.is_unset  # then the job needs every server that it lists
        layers, own = dict(self.layers), {}
        with collected_in(selection.problems):
            own = _entries(wanted)
        for name, layer in own.items():
            layers[name] = [*layers.get(name, []), layer]
        names = list(own if is_named else layers)
        if len(names) > MAX_SERVERS:
            raise wanted.error(f"a job can use {MAX_SERVERS} servers at most; name those it needs")
        if names or not is_named:
            selection.problems += self.problems
        for name in names:
            try:
                if server := self._resolve(name, layers, resolver, is_named):
                    selection.servers[name], selection.terms[name] = server, server.terms
            except ConfigError as error:
                selection.skipped[name] = error
                if is_named:
                    selection.problems += error.problems
                if any(layer.connects for layer in layers[name]):
                    with suppress(ConfigError):
                        selection.terms[name] = resolver.terms(name, layers[name])
        for name, meant in _misspelt_overrides(layers).items():
            if meant in selection.servers or name in own:
                misspelt = _misspelt(name, layers[name][-1].node, meant)
                selection.problems += misspelt.problems
                if meant and selection.servers.pop(meant, None):
                    selection.skipped[meant] = misspelt
        return selection

    def _resolve(
        self,
        name: str,
        layers: Mapping[str, list[Layer]],
        resolver: ServerResolver,
        is_needed: bool,
    ) -> Server | None:
        node = layers[name][-1].node
        if is_misspelt_override(layers[name]):
            raise _misspelt(name, node, _misspelt_overrides(layers)[name])
        if name not in self.layers and node.is_unset:
            hint = suggestion(name, self.layers)
            raise node.error(f"no server has this name, in config.yaml or a package{hint}")
        switches = [layer.node["enabled"] for layer in layers[name] if layer.node.sets("enabled")]
        if switches and not is_needed and str(switches[-1].value).lower() in _OFF:
            return None  # before its variables are missed
        server = resolver.resolve(name, layers[name])
        if not server.entry.enabled and is_needed:
            raise switches[-1].error("the job needs this server; set `enabled: true`")
        return server if server.entry.enabled else None

    def _add(self, layers: Mapping[str, Layer]) -> None:
        for name, layer in layers.items():
            self.layers[name].append(layer)

    def _add_included(self, nodes: Sequence[Node], own_servers: Collection[str]) -> None:
        """Add the files' servers, and over those what the files' other settings say of them."""
        from cron_runner.config.importers import clients  # most homes include nothing

        found = []
        for node in nodes:
            path = self._home / os.path.expanduser(str(node.value))
            with collected_in(self.problems):
                if not os.path.isfile(path):
                    raise node.error(f"there is no file {path}; correct the path")
                self.included.append(path)
                found.append(clients.read_client_file(path))
                self._add(found[-1].servers)
        for name in dict.fromkeys([*self.layers, *own_servers]):
            self.layers[name] += clients.policy_layers(found, name)

    def _find_package(self, node: Node) -> Path | None:
        written = os.path.expanduser(str(node.value))
        folders = [self._home / "plugins" / written, self._home / written]
        return next((each for each in folders if os.path.lexists(each / "plugin.json")), None)

    def _add_package(self, folder: Path, node: Node, data_root: Path) -> None:
        self.packages.append(folder)
        try:
            package = load_package(folder, data_root)
        except ConfigError as error:
            broken = Layer(Node(None, node.place), problems=error.problems)
            self._add(dict.fromkeys(server_names(folder) or [folder.name], broken))
        else:
            self._add(package.servers)
            self.warnings += package.warnings

    def _note_missing(self, node: Node) -> None:
        """Warn of a plugin that is no package, and stop any server whose limit it may have held."""
        name = Path(str(node.value)).name
        problem = node.problem(
            f"there is no package at plugins/{name}/plugin.json; put it there, or remove the entry",
            is_missing=True,
        )
        self.warnings.append(problem)
        for server, layers in self.layers.items():
            if is_near_miss(server, name) and not any(layer.is_package for layer in layers):
                layers.insert(0, Layer(Node(None, node.place), problems=[problem]))


def _entries(node: Node) -> dict[str, Layer]:
    """Read a map of servers, or a list of their names and of such maps."""
    if isinstance(node.value, list) and not node.fault:
        return {name: layer for item in node.value for name, layer in _entries(item).items()}
    if isinstance(node.value, str) and node.value and not node.fault:
        return {str(node.value): Layer(Node(None, node.place))}
    for key, entry in node.entries.items():
        if is_near_miss(key, *COST_KEYS):
            raise entry.error("is a setting, not a server; indent it under its server")
    return {name: Layer(entry) for name, entry in node.entries.items()}


def _misspelt_overrides(layers: Mapping[str, list[Layer]]) -> dict[str, str | None]:
    """Map each override of no known server to the server that it was likely meant for."""
    real = [name for name in layers if any(layer.connects for layer in layers[name])]
    return {name: closest(name, real) for name in layers if is_misspelt_override(layers[name])}


def _misspelt(name: str, node: Node, meant: str | None) -> ConfigError:
    remedy = "add one, or enable its package"
    if meant and likely_meant(name, [meant]):
        remedy = f"did you mean `{meant}`?"
    elif meant:
        remedy = f"add one, or correct the name. Until then `{meant}`, the nearest, does not start"
    return node.error(f"sets costs or trust, but has no `command` or `url` in any layer; {remedy}")
