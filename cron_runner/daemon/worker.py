"""What a process forked by the daemon does: one wake-up of one job."""

import os
import signal
import sys
from datetime import timedelta
from pathlib import Path

from cron_runner.config.errors import ConfigError
from cron_runner.config.home import Home
from cron_runner.entry import end_killed_runs, run_job
from cron_runner.log.writer import Listener
from cron_runner.notify.notifier import Notices
from cron_runner.result import CONFIG_EXIT_CODE
from cron_runner.run.request import Order
from cron_runner.state.directory import open_state

BUSY_EXIT_CODE = 76


def wake(home_path: Path, name: str | None, queued: timedelta, listener: Listener) -> None:
    """With no job's name, it only writes the endings of killed runs."""
    os.setsid()  # a Ctrl-C is for the daemon, which then drains
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        home = Home(home_path)
        with open_state(home) as state:
            if name is None:
                with Notices(state) as notices:
                    end_killed_runs(state, listener, notices)
                return
            ending = run_job(state, home.job(name), Order(listener, "serve", queued=queued))
    except ConfigError:  # the daemon has reported it
        sys.exit(CONFIG_EXIT_CODE)
    sys.exit(BUSY_EXIT_CODE if ending.is_busy else ending.exit_code)
