"""Imported once, by the process from which the daemon forks its runs, so that they start warm."""

import importlib
import logging
import mimetypes
import signal
import sys
from types import TracebackType

from genai_prices.data_snapshot import get_snapshot

from cron_runner.config.resolve.price_list import seller_at
from cron_runner.config.schema.config import ConfigEntry
from cron_runner.config.schema.jobs import JobEntry
from cron_runner.config.schema.model import ModelEntry
from cron_runner.config.schema.servers import AgentEntry, ServerEntry
from cron_runner.entry import freeze_imports
from cron_runner.network import tls_for

_LAZILY_IMPORTED = (
    "anyio._backends._asyncio",
    "cron_runner.daemon.pool",
    "cron_runner.agents.agent",
    "cron_runner.agents.command",
    "cron_runner.run.execute",
    "dotenv.parser",
    "httpcore2",
)


def _report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Leave quietly if the daemon was killed while it asked for a run."""
    if kind is not EOFError:
        sys.__excepthook__(kind, error, trace)


sys.excepthook = _report
logging.disable()
logging.captureWarnings(True)
signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it leaves when the daemon and its runs have
for module in _LAZILY_IMPORTED:
    importlib.import_module(module)
for settings in ConfigEntry, JobEntry, ModelEntry, ServerEntry, AgentEntry:
    settings.model_rebuild()
tls_for("http:")  # which sets OpenSSL up
mimetypes.init()
seller_at("")  # which loads the price list. A search that finds nothing compiles every pattern.
for provider in get_snapshot().providers:
    provider.find_model("")
freeze_imports()
