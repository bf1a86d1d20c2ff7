"""What a process forked by the daemon does: one wake-up of one job."""

import os
import signal
import sys
from datetime import timedelta
from pathlib import Path

from cron_runner.config.errors import ConfigError
from cron_runner.config.home import Home
from cron_runner.entry import notifier_for, open_state, run_job
from cron_runner.log.events import Listener
from cron_runner.result import CONFIG_EXIT_CODE
from cron_runner.run.recovery import finish_killed_runs
from cron_runner.run.request import RunRequest

BUSY_EXIT_CODE = 76


def wake(home_path: Path, name: str | None, queued: timedelta, listener: Listener) -> None:
    """Run a job's due slot or, with no name, finish the runs that were killed."""
    os.setsid()  # a Ctrl-C is for the daemon, which then drains
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        home = Home(home_path)
        with open_state(home) as state:
            if name is None:
                with notifier_for(state) as notifier:
                    finish_killed_runs(state, listener, notifier)
                return
            result = run_job(state, home.job(name), RunRequest(listener, "serve", queued=queued))
    except ConfigError:  # the daemon has reported it
        sys.exit(CONFIG_EXIT_CODE)
    sys.exit(BUSY_EXIT_CODE if result.is_busy else result.exit_code)
