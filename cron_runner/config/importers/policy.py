"""The settings with which other clients narrow what may run, outside a server's own entry.

As in `narrowing`, each is read in any client's file, and is honoured or is an error.
"""

import re
from collections.abc import Collection, Iterator

from msgspec import Struct
from msgspec.structs import replace

from cron_runner.config.importers.narrowing import (
    NARROWING_WORDS,
    NOT_TOOLS,
    is_true,
    listed_names,
    name_in,
    not_honoured,
    refuse_if_suspect,
)
from cron_runner.config.parse.nodes import Node
from cron_runner.config.resolve.layers import Layer
from cron_runner.config.schema.servers import Restriction
from cron_runner.spend.spelling import folded

# Each setting goes by its dotted path, in the form that `folded` gives.
_ONLY_SERVERS = {"mcp.allowed", "allowmcpservers", "allowedmcpservers"}
_NOT_SERVERS = {"mcp.excluded", "excludemcpservers", "deniedmcpservers", "disabledmcpservers"}
_NOT_SERVERS |= {"disabledmcpjsonservers", "agent.disabledtoolsets"}
_ALL_OFF = {"admin.mcp.enabled", "chat.mcp.enabled", "mcp.enabled"}
_MODES = {"general.defaultapprovalmode", "tools.approvalmode", "approvalmode"}
_MODES |= {"permissions.defaultmode", "approvalpolicy"}
_SECTIONS = {"mcp", "tools", "permissions", "general", "agent", "admin", "admin.mcp", "hooks"}
_SECTIONS |= {"platformtoolsets"}
_SUSPECT_IN_A_FILE = re.compile(
    rf"(dis)?({NARROWING_WORDS})\w{{0,4}}(mcp)?(tool|server)s?"  # such as includeTools
    rf"|(tool|server|mcp)s?\.?({NARROWING_WORDS})\w{{0,5}}"  # such as toolDenylist
    r"|(admin)?policypaths|admin\.mcp\.config|deny(list)?"
)


class Policy(Struct):
    """What a file's settings say of servers, outside their entries."""

    has_keys: bool = False
    off: list[Node] = []
    """Each holds the name of a server."""
    only: list[tuple[Node, Collection[str]]] = []
    """Each list of the only servers that may run."""
    restrictions: list[Restriction] = []
    """Their patterns may hold a server's name, as in `mcp__SERVER__TOOL`."""
    read_only: Node | None = None
    """A mode in which only read-only tools run without a question."""

    def layer(self, server: str, *, is_own: bool) -> Layer | None:
        """Return a server's layer. `is_own` adds the rules that do not name it."""
        keys = {}
        switches = [each for each in self.off if str(each.value).lower() in _spellings(server)]
        if is_own:
            switches += [node for node, names in self.only if server not in names]
        if switches:
            keys["enabled"] = switches[0].with_value("false")
        if is_own and self.read_only:
            keys["trust"] = self.read_only.with_value("untrusted")
        restrictions = [
            _for_server(each, server, is_own=is_own)
            for each in self.restrictions
            if is_own or not each.is_allow_list
        ]
        places = [node.place for node in keys.values()] + [each.place for each in restrictions]
        if not places:
            return None
        return Layer(Node(keys, places[0]), restrictions=restrictions, is_included=True)


def read_policy(root: Node) -> Policy:
    policy = Policy()
    for name, node in _settings(root, ""):
        if name in _NOT_SERVERS:
            policy.off += map(_server_name, node.items)
        elif name in _ONLY_SERVERS or _is_list_of_approved_servers(name, node, root):
            policy.only.append((node, [str(_server_name(each).value) for each in node.items]))
        elif name in NOT_TOOLS or name in ("tools.exclude", "permissions.deny"):
            policy.restrictions.append(_listed_tools(name, node))
        elif name in ("tools.confirmationrequired", "permissions.ask"):
            policy.restrictions.append(replace(_listed_tools(name, node), needs_approval=True))
        elif name in _ALL_OFF or name == "chat.mcp.access":
            is_on = node.value == "all" if name == "chat.mcp.access" else is_true(node)
            policy.only += [] if is_on else [(node, ())]
        elif name in _MODES:
            _read_mode(policy, node, root)
        elif name == "platformtoolsets.cron":
            _read_toolsets(policy, node, root)
        elif name in ("hooks.pretooluse", "hooks.beforetool", "hooks.pretoolcall"):
            _refuse_hooks_on_servers(node)
        elif name not in ("enabledmcpjsonservers", "enableallprojectmcpservers"):
            refuse_if_suspect(node, name, _SUSPECT_IN_A_FILE.fullmatch(name))
            policy.has_keys |= name.startswith("permissions.")
            continue
        policy.has_keys = True
    if isinstance(projects := root["projects"].value, dict):  # as in ~/.claude.json
        for project in projects.values():
            for key in "disabledMcpServers", "disabledMcpjsonServers":
                policy.off += map(_server_name, project[key].items)
    return policy


def _settings(section: Node, prefix: str) -> Iterator[tuple[str, Node]]:
    """Yield each setting that is set, under its dotted name."""
    for key, node in section.entries.items():
        name = prefix + folded(key)
        if name in _SECTIONS and (isinstance(node.value, dict) or node.fault):
            yield from _settings(node, f"{name}.")
        elif not node.is_unset:
            yield name, node


def _is_list_of_approved_servers(name: str, node: Node, root: Node) -> bool:
    """Claude Code writes an empty list before it has asked about any server."""
    takes_all = root["enableAllProjectMcpServers"].value == "true"
    return name == "enabledmcpjsonservers" and bool(node.items) and not takes_all


def _read_mode(policy: Policy, mode: Node, root: Node) -> None:
    if mode.fault:
        raise mode.error(mode.fault)
    if mode.value in ("plan", "untrusted"):
        policy.read_only = mode
    elif mode.value == "dontAsk":
        allowed = _listed_tools("permissions.allow", root["permissions"]["allow"])
        policy.restrictions.append(replace(allowed, place=mode.place, is_allow_list=True))


def _read_toolsets(policy: Policy, node: Node, root: Node) -> None:
    """To Hermes, a list of toolsets that names no server leaves them all on."""
    names = {name.removeprefix("mcp-") for name in listed_names(node)}
    if "no_mcp" in names:
        policy.only.append((node, ()))
    elif names & root["mcp_servers"].entries.keys():
        policy.only.append((node, names))


def _refuse_hooks_on_servers(hooks: Node) -> None:
    for hook in hooks.items:
        matcher = str(hook["matcher"].value or "*")
        if matcher in ("*", ".*") or "mcp" in matcher:
            raise not_honoured(hook)


def _listed_tools(name: str, node: Node) -> Restriction:
    """Read a list of tools. Under `permissions`, a bare name is one of the client's own tools."""
    patterns = []
    for each in node.items:
        text = re.sub(r"(?i)^mcp\((.*?):(.*)\)$", r"mcp__\1__\2", name_in(each))  # Cursor's form
        text = re.sub(r"^(mcp__(?:(?!__).)+)$", r"\1__*", text.partition("(")[0])
        if not name.startswith("permissions.") or text.startswith(("mcp", "*")):
            patterns.append(text)
    return Restriction(node.place, tuple(patterns))


def _for_server(restriction: Restriction, server: str, *, is_own: bool) -> Restriction:
    """Give a restriction the prefixes under which clients know this server's tools."""
    names = {server, re.sub(r"[^\w-]", "_", server)}
    forms = ("mcp__{}__", "mcp_{}_", "{}__", "{}/", "{}.")
    prefixes = [form.format(name) for form in forms for name in names]
    patterns = []
    for pattern in restriction.patterns:
        for name in names:  # Claude Code also puts in the name of the plugin
            pattern = re.sub(rf"^mcp__plugin_.+_(?={re.escape(name)}__)", "mcp__", pattern)
        is_anothers = re.match(r"mcp__[^*?\[]+__", pattern)
        if pattern.startswith(tuple(prefixes)) or (is_own and not is_anothers):
            patterns.append(pattern)
    return replace(restriction, patterns=tuple(patterns), prefixes=("", *prefixes))


def _spellings(server: str) -> tuple[str, str]:
    return server.lower(), f"mcp-{server.lower()}"  # Hermes' name for its toolset


def _server_name(node: Node) -> Node:
    if isinstance(node.value, dict):
        if node.entries.keys() != {"serverName"}:
            raise not_honoured(node)
        node = node["serverName"]
    return node.with_value(re.sub("^plugin:[^:]+:", "", name_in(node)))
