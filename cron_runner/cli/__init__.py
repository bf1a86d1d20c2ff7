"""The entry points of `run-job` and `cron-runner`. Each imports only its own command."""

import gc
import importlib.util
import logging
import os
import sys
from contextlib import suppress
from types import ModuleType
from typing import NoReturn

import click

from cron_runner.cli.streams import open_closed_streams


def main_run_job() -> NoReturn:
    _shorten_start_up()
    from cron_runner.cli.run_job import command

    _exit_with(command)


def main() -> NoReturn:
    if sys.argv[1:2] in (["gate"], ["prices"]):  # they start servers, as a run does
        _shorten_start_up()
    from cron_runner.cli.root import command

    _exit_with(command)


def _shorten_start_up() -> None:
    """Importing is most of a short run. Together these take over a third off one."""
    gc.set_threshold(1_000_000)  # imports make no garbage; `entry` sets it back at the first call
    from pydantic import BaseModel, TypeAdapter

    BaseModel.model_config["defer_build"] = True  # mcp has hundreds of models; a run uses a dozen
    TypeAdapter._defer_build = True  # type: ignore[assignment,method-assign]
    loader = sys.modules["pydantic.plugin._loader"] = ModuleType("no_plugins")
    vars(loader)["get_plugins"] = tuple  # they are off, but the real one imports importlib.metadata
    for package in "mcp", "mcp.client":  # whose __init__ imports the whole server side too
        spec = importlib.util.find_spec(package)
        assert spec
        sys.modules[package] = importlib.util.module_from_spec(spec)


def _exit_with(command: click.Command) -> NoReturn:
    open_closed_streams()
    logging.disable()  # libraries log URLs and tracebacks, which can hold secrets
    logging.captureWarnings(True)
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"  # one would see every setting, keys too
    code = 0
    try:
        command.main()
    except SystemExit as exit_:
        code = int(exit_.code or 0)
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError):
            stream.flush()
    os._exit(code)  # all is closed; taking the interpreter apart would be another tenth
