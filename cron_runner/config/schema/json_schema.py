"""JSON Schemas for editors, generated from the settings."""

from typing import Any, Literal

from cron_runner.config.schema.config import ConfigEntry
from cron_runner.config.schema.jobs import JobEntry
from cron_runner.config.schema.model import ModelEntry
from cron_runner.config.schema.servers import AgentEntry, ServerEntry


class JobFile(JobEntry):
    agent: Literal["claude", "codex"] | AgentEntry | None = None
    model: str | ModelEntry | None = None
    mcp_servers: list[str] | dict[str, ServerEntry | None] | None = None


class ConfigFile(ConfigEntry):
    model: str | ModelEntry | None = None
    mcp_servers: dict[str, ServerEntry] | None = None


def file_schemas() -> dict[str, dict[str, Any]]:
    job, config = (kind.model_json_schema() for kind in (JobFile, ConfigFile))
    # config.yaml may be shared with another program, and hold that one's keys too.
    for part in config, config["$defs"]["ModelEntry"], config["$defs"]["Plugins"]:
        del part["additionalProperties"]
    return {"job": job, "config": config}
