"""The arguments and variables that put each kind of program behind the run's endpoints."""

import json
import os
from pathlib import Path
from typing import Any

from msgspec import Struct

from cron_runner.config.plan import Plan
from cron_runner.config.resolve.agent import AgentProgram

SERVER = "gate"
"""The name under which a program knows the run's MCP endpoint."""

Settings = tuple[list[str], dict[str, str]]

_CLAUDE_TOOLS = "Agent,Bash,Edit,Glob,Grep,NotebookEdit,Read,WebFetch,Write"


class Wiring(Struct, frozen=True):
    url: str
    token: str
    folder: Path
    """The program's own, for this run alone."""

    @property
    def mcp_url(self) -> str:
        return f"{self.url}/mcp"

    @property
    def mcp_config(self) -> Path:
        return self.folder / "mcp.json"

    @property
    def mcp_servers(self) -> dict[str, Any]:
        headers = {"Authorization": f"Bearer {self.token}"}
        return {"mcpServers": {SERVER: {"type": "http", "url": self.mcp_url, "headers": headers}}}


def launch_settings(program: AgentProgram, plan: Plan, wiring: Wiring) -> Settings:
    """Return all of the program's arguments, and the variables that go over its `env`."""
    env = {
        "CRON_RUNNER_MCP_URL": wiring.mcp_url,
        "CRON_RUNNER_MCP_CONFIG": str(wiring.mcp_config),
        "CRON_RUNNER_TOKEN": wiring.token,
    }
    given = {**os.environ, **program.entry.env}
    direct = given.get("no_proxy") or given.get("NO_PROXY")
    if direct != "*":  # agents send even loopback traffic to a proxy
        env["no_proxy"] = env["NO_PROXY"] = ",".join(filter(None, [direct, "127.0.0.1"]))
    if program.model_name:
        env["CRON_RUNNER_MODEL"] = program.model_name
    if plan.model and plan.model.api == "messages":
        env |= {"ANTHROPIC_BASE_URL": wiring.url, "ANTHROPIC_API_KEY": wiring.token}
    elif plan.model:
        env |= {"OPENAI_BASE_URL": f"{wiring.url}/v1", "OPENAI_API_KEY": wiring.token}
        env["OPENAI_AGENTS_DISABLE_TRACING"] = "1"  # which would send the token to OpenAI
    launcher = {"claude": _claude, "codex": _codex}.get(program.entry.kind)
    arguments, more = launcher(program, plan, wiring) if launcher else ([], {})
    return [*arguments, *program.entry.args], env | more


def _claude(program: AgentProgram, plan: Plan, wiring: Wiring) -> Settings:
    arguments = [
        *("--print", "--no-session-persistence", "--setting-sources", ""),
        *("--mcp-config", str(wiring.mcp_config), "--strict-mcp-config"),
        *(f"--add-dir={folder}" for folder in _instruction_folders(program.cwd)),
        f"--allowedTools=mcp__{SERVER},{_CLAUDE_TOOLS}",
    ]
    env = {
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        # With no settings, only the CLAUDE.md of an added folder is read.
        "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",
        "DISABLE_AUTOUPDATER": "1",
        "ENABLE_TOOL_SEARCH": "false",  # or a paid turn goes on finding the job's tools
        "MCP_TOOL_TIMEOUT": str(min(int(plan.job.entry.timeout * 1000), 2**31 - 1)),
    }
    env |= _settings_folder("CLAUDE_CONFIG_DIR", program, wiring)
    if program.model_name:
        arguments.append(f"--model={program.model_name}")
    if plan.model:
        arguments.append("--disallowedTools=WebSearch")  # which is billed apart from tokens
        env["CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST"] = "1"
    return arguments, env


def _instruction_folders(cwd: Path) -> list[Path]:
    """List the folders whose CLAUDE.md applies in `cwd`, outermost first."""
    cwd = cwd.resolve()
    above = [each for each in reversed(cwd.parents) if os.path.isfile(each / "CLAUDE.md")]
    return [*above, cwd]


def _codex(program: AgentProgram, plan: Plan, wiring: Wiring) -> Settings:
    settings: dict[str, Any] = {
        f"mcp_servers.{SERVER}.url": wiring.mcp_url,
        f"mcp_servers.{SERVER}.bearer_token_env_var": "CRON_RUNNER_TOKEN",
        f"mcp_servers.{SERVER}.required": True,
        f"mcp_servers.{SERVER}.default_tools_approval_mode": "approve",
        f"mcp_servers.{SERVER}.tool_timeout_sec": plan.job.entry.timeout,
        "approval_policy": "never",  # as nobody is there to ask
        # Each of these three can add a server.
        "features.plugins": False,
        "features.apps": False,
        "features.skill_mcp_dependency_install": False,
        "features.unbounded_connection_retries": False,
        "check_for_update_on_startup": False,
        "analytics.enabled": False,
    }
    if plan.model:
        settings |= {
            "model_provider": SERVER,
            f"model_providers.{SERVER}.name": SERVER,
            f"model_providers.{SERVER}.base_url": f"{wiring.url}/v1",
            f"model_providers.{SERVER}.env_key": "CRON_RUNNER_TOKEN",
            f"model_providers.{SERVER}.stream_max_retries": 0,  # or it sends a refused one again
            "web_search": "disabled",
        }
    if program.model_name:
        settings["model"] = program.model_name
    # Its own sandbox cannot start inside ours.
    sandbox = "danger-full-access" if program.entry.sandbox else "workspace-write"
    arguments = ["exec", "--skip-git-repo-check", "--ephemeral", "--ignore-user-config"]
    arguments.append(f"--sandbox={sandbox}")
    for key, value in settings.items():
        arguments += ["-c", f"{key}={json.dumps(value)}"]
    return arguments, _settings_folder("CODEX_HOME", program, wiring)


def _settings_folder(variable: str, program: AgentProgram, wiring: Wiring) -> dict[str, str]:
    """Name an empty folder, or with `login` the user's own, which holds the login."""
    if not program.entry.login:
        return {variable: str(wiring.folder)}
    own = program.entry.env.get(variable) or os.environ.get(variable)
    return {variable: own} if own else {}
