"""The entry points of `run-job` and `cron-runner`. Each imports only its own command."""

import gc
import logging
import os
import sys
from contextlib import suppress
from typing import NoReturn

import click


def main_run_job() -> NoReturn:
    # Importing makes almost no garbage, and searching it for some is a tenth of a short run.
    gc.set_threshold(100_000)
    from pydantic import BaseModel

    BaseModel.model_config["defer_build"] = True  # mcp has hundreds of models; a run uses a dozen
    from cron_runner.cli.run_job import command

    _exit_with(command)


def main() -> NoReturn:
    from cron_runner.cli.root import command

    _exit_with(command)


def _exit_with(command: click.Command) -> NoReturn:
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
