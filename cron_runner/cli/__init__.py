"""The two commands. Each imports what it needs only when it is called."""

import gc
import logging
import os
import sys
from contextlib import suppress
from typing import NoReturn

import click


def run_job() -> NoReturn:
    # Importing makes almost no garbage, and searching it for some is a tenth of a short run.
    # The collector is turned on again once the servers are starting.
    gc.disable()
    from cron_runner.cli.run_job import command

    _main(command)


def cron_runner() -> NoReturn:
    from cron_runner.cli.root import command

    _main(command)


def _main(command: click.Command) -> NoReturn:
    logging.disable()  # libraries log URLs and tracebacks, which can hold secrets
    code = 0
    try:
        command.main()
    except SystemExit as exit_:
        code = int(exit_.code or 0)
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError):
            stream.flush()
    os._exit(code)  # all is closed; taking the interpreter apart would be another tenth
