"""Checks, before anything is claimed, that a run can be continued as asked."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from cron_runner.agents.transcript import NAME, LoggedCall, Past, read_entries
from cron_runner.config.errors import ConfigError, Place
from cron_runner.config.overrides import Overrides
from cron_runner.config.plan import make_plan
from cron_runner.config.schema.jobs import Job
from cron_runner.log.search import Fields, events_of
from cron_runner.redaction import MASK
from cron_runner.run.claim import require_latest
from cron_runner.spend.terms import MODEL
from cron_runner.state.directory import State
from cron_runner.store import runs
from cron_runner.store.runs import RunState

_FLAG = Place("the command line", key="--continue")


def find_continuation(
    state: State, prefix: str, job: Job | None, overrides: Overrides
) -> tuple[Job, RunState, Past, Overrides]:
    """A model that was chosen by flag goes with the conversation. A raised limit does not."""
    state.replay.catch_up()
    previous = _find(state, prefix)
    require_latest(state.store, previous)
    past = _read_past(state, previous)
    job = job or state.home.job(past.start.get("job_path") or previous.job)
    if job.name != previous.job:
        raise ConfigError.at(_FLAG, f"that run is of job '{previous.job}'; name that job, or none")
    if not overrides.model:
        model = past.start.get("model_flag")
        base_url = overrides.base_url or past.start.get("base_url_flag")
        if base_url and MASK in base_url:
            raise ConfigError.at(
                _FLAG, "its --base-url held a key, which was not stored; give --base-url again"
            )
        overrides = replace(overrides, model=model, base_url=base_url)
    plan = make_plan(state.home, job, overrides)
    plan.require_sound()
    if past.system and (not plan.model or plan.model.api != (api := past.start["api"])):
        raise ConfigError.at(
            _FLAG, f"the conversation is in the {api} API; use a model that is too"
        )
    if plan.model and past.unidentified:
        raise ConfigError.at(
            Place(state.runs / previous.run_id / NAME),
            "is damaged, and the log of that release cannot tell which calls ran; start a new run",
        )
    return job, previous, past, overrides


def _read_past(state: State, latest: RunState) -> Past:
    chain = [latest.run_id]
    while earlier := runs.predecessor_of(state.store, chain[0]):
        chain.insert(0, earlier)
    first = runs.starting_with(state.store, chain[0])
    since_day = f"{first[0].started - timedelta(days=1):%F}" if first else ""
    events = [events_of(state.logs, run_id, since_day) for run_id in chain]
    if not events[-1] and not (state.runs / latest.run_id / NAME).exists():
        raise ConfigError.at(_FLAG, "that run was made on another host; continue it there")
    # Each transcript starts as a copy of the one before, unless a kill came first.
    entries = max((read_entries(state.runs / run_id) for run_id in reversed(chain)), key=len)
    return Past(entries, [call for each in events for call in _calls_that_ran(each)], chain)


def _calls_that_ran(events: Sequence[Fields]) -> list[LoggedCall]:
    calls: dict[str, LoggedCall] = {}
    for event in events:
        if event["event"] == "call_charged" and event["server"] != MODEL:
            name = f"{event['server']}/{event['tool']}"
            calls[event["call_id"]] = LoggedCall(name, event.get("fingerprint"), event.get("step"))
        elif event["event"] == "call_finished" and event["outcome"] == "error":
            calls.pop(event["call_id"], None)
    readings = {f"{e['server']}/{e['tool']}" for e in events if e["event"] == "balance_read"}
    return [call for call in calls.values() if call.step or call.name not in readings]


def _find(state: State, prefix: str) -> RunState:
    found = runs.starting_with(state.store, prefix.lower())
    if not found:
        raise ConfigError.at(
            _FLAG, f"no run to continue starts with '{prefix}'; see `cron-runner runs`"
        )
    if len(found) > 1:
        ids = ", ".join(run.run_id for run in found)
        raise ConfigError.at(_FLAG, f"'{prefix}' fits several runs ({ids}); give more of the id")
    if found[0].status in ("ok", "skipped"):
        raise ConfigError.at(_FLAG, f"that run ended {found[0].status}, so nothing is left to do")
    return found[0]
