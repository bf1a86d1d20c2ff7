"""`--continue`: finds the run, checks that it can go on as asked, and reads what it did."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import partial

from msgspec.structs import replace

from cron_runner.agents.transcript import NAME, History, LoggedCall, read_entries
from cron_runner.config.errors import ConfigError, Place
from cron_runner.config.plan import draft_plan
from cron_runner.config.schema.jobs import Job
from cron_runner.log.events import Fields
from cron_runner.log.search import events_of
from cron_runner.redaction import MASK
from cron_runner.run.claim import RunRequest, require_latest
from cron_runner.spend.terms import MODEL
from cron_runner.state.directory import StateDir
from cron_runner.store import runs
from cron_runner.store.database import Store
from cron_runner.store.runs import RunState

_error = partial(ConfigError.in_option, "--continue")


def resume(
    state: StateDir, prefix: str, job: Job | None, request: RunRequest
) -> tuple[Job, RunRequest]:
    """Return the job and the request that continue a run, before anything is claimed.

    A model that was chosen by flag goes with the conversation. A raised limit does not.
    """
    state.replay.catch_up()
    previous = _find(state.store, prefix)
    require_latest(state.store, previous.run_id)
    history, overrides = read_history(state, previous), request.overrides
    job = job or state.home.job(history.start.get("job_path") or previous.job)
    if job.name != previous.job:
        raise _error(f"that run is of job '{previous.job}'; name that job, or none")
    if (job.node.sets("agent") or history.start.get("is_outside")) and not job.entry.for_each:
        raise _error("another program's conversation cannot be carried on; start a new run")
    overrides = replace(
        overrides, inputs=_inputs(history.start.get("inputs", {}), overrides.inputs)
    )
    if not overrides.model:
        base_url = overrides.base_url or history.start.get("base_url_flag")
        if base_url and MASK in base_url:
            raise _error("its --base-url held a key, which was not stored; give --base-url again")
        overrides = replace(overrides, model=history.start.get("model_flag"), base_url=base_url)
    model = draft_plan(state.home, job, overrides).validated().model
    if history.system and not model:
        raise _error("a model drove that run; give --model to go on with it")
    if model and history.unidentified:
        raise ConfigError.at(
            Place(state.runs / previous.run_id / NAME),
            "is damaged, and the log of that release cannot tell which calls ran; start a new run",
        )
    return job, replace(request, overrides=overrides, continues=previous)


def _inputs(stored: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """Return the inputs of the run that is continued. One that was masked must be given again."""
    for name, text in stored.items():
        if MASK in text and name not in given:
            raise _error(f"its input '{name}' held a secret, which was not stored; give it again")
        if MASK not in text and given.get(name, text) != text:
            raise _error(f"that run had another '{name}'; leave --input out, or start a new run")
    return {**stored, **given}


def read_history(state: StateDir, latest: RunState | None) -> History:
    """Read what a run, and those that it continued, did."""
    if not latest:
        return History()
    chain = [latest.run_id]
    while earlier := runs.predecessor_of(state.store, chain[0]):
        chain.insert(0, earlier)
    first = runs.starting_with(state.store, chain[0])
    since_day = f"{first[0].started - timedelta(days=1):%F}" if first else ""
    events = [events_of(state.logs, run_id, since_day) for run_id in chain]
    if not events[-1] and not (state.runs / latest.run_id / NAME).exists():
        raise _error("that run was made on another host; continue it there")
    # Each transcript starts as a copy of the one before, unless a kill came first.
    entries = max((read_entries(state.runs / run_id) for run_id in reversed(chain)), key=len)
    return History(entries, [call for each in events for call in _calls_that_ran(each)], chain)


def _calls_that_ran(events: Sequence[Fields]) -> list[LoggedCall]:
    calls: dict[str, LoggedCall] = {}
    for event in events:
        call_id = event.get("call_id", "")
        if event["event"] == "call_charged" and event["server"] != MODEL and "item" not in event:
            name = f"{event['server']}/{event['tool']}"
            calls[call_id] = LoggedCall(name, event.get("fingerprint"), event.get("step"), True)
        elif event["event"] == "call_finished" and event["outcome"] == "error":
            calls.pop(call_id, None)
        elif event["event"] == "call_finished" and event["outcome"] == "ok" and call_id in calls:
            calls[call_id] = replace(calls[call_id], is_unknown=False)
    readings = {f"{e['server']}/{e['tool']}" for e in events if e["event"] == "balance_read"}
    return [call for call in calls.values() if call.step or call.name not in readings]


def _find(store: Store, prefix: str) -> RunState:
    found = runs.starting_with(store, prefix.lower())
    if not found:
        raise _error(f"no run to continue starts with '{prefix}'; see `cron-runner runs`")
    if len(found) > 1:
        ids = ", ".join(run.run_id for run in found)
        raise _error(f"'{prefix}' fits several runs ({ids}); give more of the id")
    if found[0].status in ("ok", "skipped"):
        raise _error(f"that run ended {found[0].status}, so nothing is left to do")
    return found[0]
