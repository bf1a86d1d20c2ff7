"""Merges the entries that name one server: package, `include`, config.yaml, job."""

import os
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from cron_runner.config.errors import ConfigError, Problem, collected_in
from cron_runner.config.parse.nodes import Node
from cron_runner.config.parse.settings import validate
from cron_runner.config.parse.values import COST_KEYS
from cron_runner.config.schema.servers import (
    CONNECTION_KEYS,
    ProgramEntry,
    RestrictedFilter,
    Restriction,
    Server,
    ServerEntry,
    login_dir,
)
from cron_runner.config.variables import Variables, names_in
from cron_runner.redaction import Secrets
from cron_runner.spend.amounts import USD
from cron_runner.spend.arguments import Forced, as_forced, merge_forced
from cron_runner.spend.prices import Price
from cron_runner.spend.terms import MODEL, Terms

# Keys whose loss to a misspelt server name would cost money.
_GUARD_KEYS = COST_KEYS | {"trust", "arguments"}
# Keys that set what a call costs. Every layer's are read, where other keys' last one wins.
_PRICE_KEYS = COST_KEYS | {"arguments"}


class Layer(Struct, frozen=True):
    node: Node
    context: Mapping[str, str] = {}
    """Variables that the layer's own file defines, such as `workspaceFolder`."""
    is_package: bool = False
    problems: Sequence[Problem] = ()
    is_included: bool = False
    restrictions: Sequence[Restriction] = ()

    @property
    def connects(self) -> bool:
        return self.node.sets("command", "url")


def is_misspelt_override(layers: Sequence[Layer]) -> bool:
    """Whether the layers set costs or trust for a server that none of them defines."""
    is_whole = any(layer.connects or layer.problems for layer in layers)
    return not is_whole and any(layer.node.sets(*_GUARD_KEYS) for layer in layers)


class ServerResolver(Struct, frozen=True):
    home: Path
    variables: Variables
    model_keys: Collection[str]
    """The variables that a package must not read."""
    approved: Collection[str] = ()
    """Tools that are approved for the whole home, each as SERVER/TOOL."""
    work_dir: Path | None = None
    """The job's own folder. None where servers are checked with no job."""
    state_dir: Path = Path(os.devnull)

    def resolve(self, name: str, layers: Sequence[Layer]) -> Server:
        withheld: list[str] = []
        entries = self._validate(layers, _parts_in_force(layers), withheld)
        connector = next((layer for layer in reversed(layers) if layer.connects), None)
        package = connector.context if connector and connector.is_package else {}
        entry = _merge(entries)
        entry = entry.model_copy(update={"env": {**entry.env, **package}})
        restrictions = _restrictions(layers, entries)
        if restrictions:
            tools = RestrictedFilter.model_construct(
                **dict(entry.tools or ()), restrictions=restrictions
            )
            entry = entry.model_copy(update={"tools": tools})
        prices, dropped = _merge_prices(entries)
        _check(name, entry, prices, layers)
        _note_server_secrets(entry, self.variables.secrets)
        if self.work_dir and entry.cwd is None:
            check_relative_paths(entry, self.home, self.work_dir, _last_to_set("args", layers))
        data_dir = Path(package["PLUGIN_DATA"]) if package else None
        return Server(
            name=name,
            entry=entry,
            home=self.home,
            work_dir=self.work_dir or self.home,
            dotenv_names=self.variables.dotenv.keys(),
            data_dir=data_dir,
            terms=self._terms(name, entries),
            login_dir=login_dir(self.state_dir, name),
            dropped_prices=dropped,
            withheld_variables=tuple(withheld),
            unanswered=tuple(str(each.place) for each in restrictions if each.is_unanswered),
        )

    def terms(self, name: str, layers: Sequence[Layer]) -> Terms:
        """Merge the cost keys alone, which need none of the server's secrets."""
        entries = self._validate(layers, [layer.node.only(_PRICE_KEYS) for layer in layers], [])
        return self._terms(name, entries)

    def _validate(
        self, layers: Sequence[Layer], parts: Sequence[Node], withheld: list[str]
    ) -> list[ServerEntry]:
        problems = [problem for layer in layers for problem in layer.problems]
        entries = []
        for layer, part in zip(layers, parts, strict=True):
            with collected_in(problems):
                entries.append(validate(ServerEntry, self._expand(layer, part, withheld)))
        if problems:
            raise ConfigError(*problems)
        return entries

    def _expand(self, layer: Layer, node: Node, withheld: list[str]) -> Node:
        if not layer.is_package:
            return self.variables.expand(node, layer.context)
        if "env" not in node.entries:
            return node
        env = {}
        for name, written in node["env"].entries.items():
            value = self.variables.expand(written, layer.context)
            if value.fault or names_in(written).intersection(self.model_keys):
                withheld.append(name)
            else:
                env[name] = value
        return node.with_value(node.entries | {"env": node["env"].with_value(env)})

    def _terms(self, name: str, entries: Sequence[ServerEntry]) -> Terms:
        entry, (prices, _) = _merge(entries), _merge_prices(entries)
        implied_rate = Decimal(1) if entry.cost_unit == USD else None
        prefix = f"{name}/"
        allowed = (each.removeprefix(prefix) for each in self.approved if each.startswith(prefix))
        return Terms(
            name,
            entry.cost_unit,
            entry.spend_limit or None,
            entry.usd_per_unit if "usd_per_unit" in entry.model_fields_set else implied_rate,
            prices,
            _merge_arguments(entries),
            trusted=entry.trust == "full",
            approved=(*entry.approve, *allowed),
            max_repeats=entry.max_repeats,
        )


def _parts_in_force(layers: Sequence[Layer]) -> list[Node]:
    """Strip from each layer what a later one replaces. Price keys stay, so all are checked."""
    parts: list[Node] = []
    replaced: set[str] = set()
    for layer in reversed(layers):
        node = layer.node
        if isinstance(node.value, dict) and not node.fault:
            node = node.without(replaced)
            replaced |= {key for key in node.entries if layer.node.sets(key)} - _PRICE_KEYS
        if layer.connects:
            replaced |= CONNECTION_KEYS
        parts.insert(0, node)
    return parts


def _merge(entries: Sequence[ServerEntry]) -> ServerEntry:
    chosen = {key: getattr(entry, key) for entry in entries for key in entry.model_fields_set}
    return entries[0].model_copy(update=chosen)


def _restrictions(
    layers: Sequence[Layer], entries: Sequence[ServerEntry]
) -> tuple[Restriction, ...]:
    """Gather every layer's restrictions, each with the tools that the user's own files bring back.

    A tool is brought back by its whole name in `tools.include`, and never by a glob there.
    """
    named: list[str] = []
    approved: list[str] = []
    for layer, entry in zip(layers, entries, strict=True):
        if not (layer.is_included or layer.is_package):
            listed = (entry.tools and entry.tools.include) or ()
            named += [name for name in listed if not set(name) & set("*?[")]
            approved += entry.approve
    return tuple(
        replace(each, lifted=(*named, *approved) if each.needs_approval else tuple(named))
        for layer in layers
        for each in layer.restrictions
    )


def _merge_prices(entries: Sequence[ServerEntry]) -> tuple[dict[str, Price], tuple[str, ...]]:
    """Return the merged price table, and the tools whose inherited prices it has lost."""
    prices: dict[str, Price] = {}
    once_priced: dict[str, Price] = {}
    for entry in entries:
        once_priced |= {tool: price for tool, price in prices.items() if not price.is_free}
        if "tool_costs" in entry.model_fields_set:
            prices = {}
        for tool, cost in (entry.tool_costs | entry.extra_costs).items():
            prices[tool] = cost.price()
    return prices, tuple(tool for tool in once_priced if tool not in prices)


def _merge_arguments(entries: Sequence[ServerEntry]) -> dict[str, Forced]:
    """Merge the forced arguments, tool by tool and key by key."""
    forced: dict[str, Forced] = {}
    for entry in entries:
        for tool, table in entry.arguments.items():
            forced[tool] = merge_forced(forced.get(tool, {}), as_forced(table))
    return forced


def _last_to_set(key: str, layers: Sequence[Layer]) -> Node:
    return next((each.node for each in reversed(layers) if each.node.sets(key)), layers[-1].node)


def _check(
    name: str, entry: ServerEntry, prices: Mapping[str, Price], layers: Sequence[Layer]
) -> None:
    def error(key: str, message: str, *, is_missing: bool = False) -> ConfigError:
        return _last_to_set(key, layers).find([key]).error(message, is_missing=is_missing)

    if name == MODEL:
        raise layers[-1].node.error("the name `model` is kept for the model's own spend; rename it")
    if entry.command and entry.url:
        raise error("url", "a server has a `command` or a `url`, not both; remove one")
    if not (entry.command or entry.url) and entry.enabled:
        raise error("command", "needs a `command` or a `url`; add one, or check the server's name")
    if entry.spend_limit and not entry.model_fields_set & {"tool_costs", "extra_costs"}:
        raise error("spend_limit", "guards nothing without prices; add `tool_costs`")
    if entry.balance and entry.balance.tool in prices and not prices[entry.balance.tool].is_free:
        raise error("balance", "its tool has a price, but is called twice a run; name a free one")
    if entry.oauth.get("client_secret") and not entry.oauth.get("client_id"):
        raise error("oauth", "has a `client_secret` but no `client_id`; add it", is_missing=True)


def check_relative_paths(entry: ProgramEntry, home: Path, work_dir: Path, node: Node) -> None:
    """Catch an argument that was written for a program that starts in the home."""
    for number, argument in enumerate(entry.args):
        flag, equals, path = argument.rpartition("=")
        is_relative = path and not os.path.isabs(path) and os.path.normpath(path) != "."
        if is_relative and os.path.exists(home / path) and not os.path.exists(work_dir / path):
            written = f"{flag}{equals}${{workspaceFolder}}/{os.path.normpath(path)}"
            raise node.find(["args", number]).error(
                f"'{path}' is in the home, but the program starts in {work_dir.relative_to(home)}; "
                f'write "{written}", or add the line `cwd: .`'
            )


def note_secrets(entry: ProgramEntry, secrets: Secrets) -> None:
    """Take in the credentials among a program's arguments and variables."""
    flags = zip(("", *entry.args), entry.args, strict=False)
    for flag, value in flags:
        is_its_value = flag.startswith("-") and "=" not in flag and not value.startswith("-")
        name = flag if is_its_value else "args"
        if value.startswith("-") and "=" in value:
            name, _, value = value.partition("=")
        secrets.add_passed(name, value)
        secrets.add_if_random(name, value)
    for name, text in entry.env.items():
        secrets.add_passed(name, text)
        secrets.add_if_random(name, text)


def _note_server_secrets(entry: ServerEntry, secrets: Secrets) -> None:
    note_secrets(entry, secrets)
    secrets.add_endpoint("url", entry.url or "")
    secrets.add_passed("client_secret", entry.oauth.get("client_secret"))
    secrets.add_passed("client_cert password", entry.client_cert[2:])
    secrets.add_passed("arguments", entry.arguments)
    for name, text in [("url", entry.url), *entry.headers.items()]:
        secrets.add_passed(name, text)
        secrets.add_if_random(name, text)
