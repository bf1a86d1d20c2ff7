"""`run-job --json`: a run's result, for a script."""

from cron_runner import status
from cron_runner.audit.receipt import Receipt
from cron_runner.cli.output import print_json
from cron_runner.cli.receipts import continue_command
from cron_runner.config.schema.jobs import Job
from cron_runner.log.search import events_of
from cron_runner.result import RunResult
from cron_runner.state.directory import StateDir

_REFUSAL_KEYS = (
    "server",
    "tool",
    "item",
    "reason",
    "cost",
    "spent",
    "spend_limit",
    "unit",
    "message",
)


def print_result(state: StateDir, job: Job, result: RunResult, first_day: str) -> None:
    """`first_day` is that of the first log file that can hold the run's events."""
    run_id = result.run_id or ""  # a wake-up with nothing due has none
    receipt = Receipt(events_of(state.logs, run_id, first_day) if run_id else ())
    files = sorted((state.runs / run_id).glob("files/*")) if run_id else []
    print_json(
        {
            "run_id": result.run_id,
            "job": job.name,
            "status": result.status,
            "error": result.error and state.secrets.scrub(result.error),
            "answer": result.answer,
            **status.spend_json(receipt),
            "refusals": [{key: each.get(key) for key in _REFUSAL_KEYS} for each in receipt.refused],
            "files": [*map(str, files), *receipt.outputs],
            "items": status.items_json(receipt, state.runs / run_id),
            "continue": continue_command(receipt, state.home.path),
        }
    )
