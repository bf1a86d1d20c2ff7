"""The keys of config.yaml."""

from typing import Annotated, Any

from pydantic import AfterValidator

from cron_runner.config.parse.settings import Settings
from cron_runner.config.parse.values import Names, Retention, Size, Text, Zone
from cron_runner.config.schema.budgets import BudgetEntry
from cron_runner.config.schema.jobs import Notify


def _store(url: str) -> str:
    if not url.startswith(("postgresql://", "postgres://")):
        raise ValueError("write a postgresql:// URL, or remove the key to use SQLite")
    return url


class Plugins(Settings):
    enabled: Names = ()
    disabled: Names = ()


class ConfigEntry(Settings):
    never_empty = ("budgets", "store")

    budgets: tuple[BudgetEntry, ...] = ()
    include: Names = ()
    plugins: Plugins | None = None
    state_dir: Text = "state"
    store: Annotated[str, AfterValidator(_store)] = ""
    timezone: Zone | None = None
    notify: Notify | None = None
    keep_runs: Retention = 30 * 86400
    max_saved: Size = 2**30

    model: Any = None
    mcp_servers: Any = None
