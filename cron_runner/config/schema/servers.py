"""One entry under `mcp_servers`."""

import json
import os
import re
import shlex
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

from msgspec import Struct
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from cron_runner.config.errors import Place
from cron_runner.config.parse.settings import Settings
from cron_runner.config.parse.values import (
    Amount,
    AnyCase,
    Names,
    NoCostKeys,
    Text,
    TextMap,
    Timeout,
    Unused,
    Url,
    ValuePath,
    ValuesByPath,
    parsed,
)
from cron_runner.config.schema.costs import CostTable
from cron_runner.spend.amounts import USD, ZERO
from cron_runner.spend.terms import MAX_REPEATS, Terms

MAX_RESULT = 50_000
CONNECTION_KEYS = frozenset(
    {"command", "args", "env", "cwd", "sandbox", "url", "headers", "transport", "type", "protocol"}
    | {"ssl_verify", "client_cert", "client_key", "auth", "oauth"}
)


def _unit(label: str) -> str:
    label = label.strip()
    if not 1 <= len(label) <= 32 or not label.isprintable():
        raise ValueError("write a label of 1 to 32 characters, such as credits")
    return USD if label.upper() == USD else label


def _arguments(value: Any) -> Any:
    """Split arguments that are written as one string, as JSON or as for a shell."""
    if not isinstance(value, str):
        return value
    return json.loads(value, parse_int=str) if value.startswith("[") else shlex.split(value)


def _transport(value: Any) -> str:
    name = re.sub("streamable[-_]?", "", str(value).lower())
    if name not in ("stdio", "http", "sse"):
        raise ValueError("write stdio, http or sse")
    return name


def _verification(value: Any) -> bool | str:
    words = {"true": True, "yes": True, "false": False, "no": False}
    return words.get(str(value).lower(), str(value))


def _environment(variables: dict[str, str]) -> dict[str, str]:
    if not all(re.fullmatch(r"[^=\0]+", name) for name in variables):
        raise ValueError("write each variable as `NAME: value`")
    return variables


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+:[\t -~]*", f"{name}:{value.strip()}", re.ASCII):
            raise ValueError(f"write the header {name!r} in ASCII, on one line")
    return {name: value.strip() for name, value in headers.items()}


Transport = Annotated[str, parsed(_transport, Literal["stdio", "http", "streamable-http", "sse"])]


class ToolFilter(Settings):
    include: Names | None = None
    exclude: Names = ()
    resources: Unused = None
    prompts: Unused = None

    def allows(self, tool: str) -> bool:
        if self.include is None:
            return not matches(tool, self.exclude)
        return matches(tool, self.include)


class Restriction(Struct, frozen=True):
    """A list of tools in an included file. Unlike `tools`, no later layer replaces it."""

    place: Place
    patterns: tuple[str, ...]
    is_allow_list: bool = False
    needs_approval: bool = False
    """Its client would ask before each call to a tool that it holds back."""
    prefixes: tuple[str, ...] = ("",)
    """What a pattern may have before the tool's own name."""
    lifted: tuple[str, ...] = ()
    """The patterns of the tools that config.yaml or the job lets through all the same."""

    @property
    def is_unanswered(self) -> bool:
        """Whether it holds back tools for a question, and the user has said nothing of them."""
        holds_back = self.is_allow_list or bool(self.patterns)
        return self.needs_approval and holds_back and not self.lifted

    def allows(self, tool: str) -> bool:
        names = {tool, re.sub(r"[^\w-]", "_", tool)}  # as clients show it
        spellings = [prefix + name for prefix in self.prefixes for name in names]
        if matches(tool, self.lifted):
            return True
        if self.is_allow_list:
            return any(matches(each, self.patterns) for each in spellings)
        excluded = [pattern.lower() for pattern in self.patterns]  # a slip of case buys nothing
        return not any(matches(each.lower(), excluded) for each in spellings)


class RestrictedFilter(ToolFilter):
    """The `tools` of a server with restrictions. No file can hold this."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    restrictions: tuple[Restriction, ...] = ()

    def allows(self, tool: str) -> bool:
        return super().allows(tool) and all(each.allows(tool) for each in self.restrictions)


def matches(tool: str, patterns: Collection[str]) -> bool:
    return any(tool == each or fnmatchcase(tool, each) for each in patterns)


class Balance(Settings):
    tool: str
    field: ValuePath


class ProgramEntry(Settings):
    """The keys of anything that a run starts."""

    command: Text | None = None
    args: Annotated[tuple[Text, ...], BeforeValidator(_arguments)] = ()
    env: Annotated[TextMap, AfterValidator(_environment)] = {}
    cwd: Text | None = None
    sandbox: bool = True


class AgentEntry(ProgramEntry):
    kind: Annotated[Literal["claude", "codex", "command"], AnyCase] = "command"
    login: bool = False


class ServerEntry(ProgramEntry):
    url: Url | None = None
    headers: Annotated[TextMap, AfterValidator(_headers)] = {}
    transport: Transport | None = None
    type: Transport | None = None
    protocol: Annotated[Literal["auto", "stateless", "legacy"], AnyCase] = "auto"
    ssl_verify: Annotated[bool | str, parsed(_verification, bool | str)] = True
    client_cert: Names = ()
    client_key: str | None = None
    auth: Annotated[Literal["oauth", "header", "none"], AnyCase] = "none"
    oauth: Annotated[dict[str, Any], NoCostKeys] = {}

    enabled: bool = True
    timeout: Timeout = 300
    connect_timeout: Timeout = 60
    tools: ToolFilter | None = None
    supports_parallel_tool_calls: bool = False
    max_result: Annotated[int, Field(ge=100)] = MAX_RESULT

    trust: Annotated[Literal["full", "untrusted"], AnyCase] = "full"
    approve: Names = ()
    tool_costs: CostTable = {}
    extra_costs: CostTable = {}
    spend_limit: Amount = ZERO
    cost_unit: Annotated[str, AfterValidator(_unit)] = "credits"
    usd_per_unit: Amount = ZERO
    arguments: dict[str, ValuesByPath] = {}
    balance: Balance | None = None
    max_repeats: Annotated[int, Field(ge=0)] = MAX_REPEATS

    # Accepted and ignored, so that an entry can be copied from another client.
    sampling: Unused = None
    elicitation: Unused = None
    keepalive_interval: Unused = None
    idle_timeout_seconds: Unused = None
    max_lifetime_seconds: Unused = None
    lifecycle: Unused = None
    skip_preflight: Unused = None

    @property
    def is_sse(self) -> bool:
        return "sse" in (self.transport, self.type)

    @property
    def needs_login(self) -> bool:
        return self.auth == "oauth" and bool(self.url) and not self.oauth.get("client_secret")


def login_dir(state_dir: Path, server: str) -> Path:
    return state_dir / "logins" / quote(server, safe="").replace(".", "%2E")


class Program(Struct, frozen=True, kw_only=True):
    """A server or an agent, with the folders that its paths start from."""

    name: str
    entry: ProgramEntry
    home: Path
    work_dir: Path
    dotenv_names: Collection[str] = ()
    data_dir: Path | None = None
    """A package's own folder, which must exist before its server starts."""

    @property
    def cwd(self) -> Path:
        return self.work_dir if self.entry.cwd is None else self.path(self.entry.cwd)

    def path(self, written: str) -> Path:
        return self.home / os.path.expanduser(written)


class Server(Program, frozen=True, kw_only=True):
    """A server with all of its layers applied."""

    entry: ServerEntry
    terms: Terms
    login_dir: Path
    dropped_prices: tuple[str, ...] = ()
    withheld_variables: tuple[str, ...] = ()
    unanswered: tuple[str, ...] = ()
    """The places where an included file wants a question, if nothing is approved here."""

    @property
    def warnings(self) -> list[str]:
        notes = {
            "`tool_costs` drops these inherited prices (use `extra_costs`)": self.dropped_prices,
            "its package is not given these, as unset or the model's key": self.withheld_variables,
            "tools that need approval are left out (list them under `approve`)": self.unanswered,
        }
        return [f"'{self.name}': {note}: {', '.join(of)}" for note, of in notes.items() if of]
