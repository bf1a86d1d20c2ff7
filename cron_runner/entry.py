"""The way in. A wake-up with nothing due ends here, before anything heavy is imported."""

from typing import TYPE_CHECKING

from cron_runner.config.schema.jobs import Job
from cron_runner.notify.notifier import Notices
from cron_runner.result import Ending
from cron_runner.run.claim import make_claim
from cron_runner.run.request import Order
from cron_runner.state.directory import State
from cron_runner.state.pid_file import abandoned

if TYPE_CHECKING:
    from cron_runner.log.writer import Listener


def run_job(state: State, job: Job, order: Order) -> Ending:
    with Notices(state) as notices:
        end_killed_runs(state, order.listener, notices)
        claim = make_claim(state, job, order)
        if claim.ending and not claim.is_news:
            return claim.ending
        from cron_runner.run.execute import carry_out

        return carry_out(state, job, order, claim, notices)


def end_killed_runs(state: State, listener: "Listener", notices: Notices) -> None:
    for marker in abandoned(state.live):
        from cron_runner.run.recovery import write_ending

        write_ending(state, marker, listener, notices)
