"""Checks, before anything is claimed, that a run can be continued as asked."""

from dataclasses import replace

from cron_runner.config.jobs import Job
from cron_runner.config.overrides import Overrides
from cron_runner.config.plan import make_plan
from cron_runner.config.problems import ConfigError, Place
from cron_runner.run.claim import require_latest
from cron_runner.run.state import State
from cron_runner.run.transcript import Past, read_entries
from cron_runner.store import runs
from cron_runner.store.runs import RunState

_FLAG = Place("the command line", key="--continue")


def find_continuation(
    state: State, prefix: str, job: Job | None, overrides: Overrides
) -> tuple[Job, RunState, Overrides]:
    """A model that was chosen by flag goes with the conversation. A raised limit does not."""
    previous = _find(state, prefix)
    require_latest(state.store, previous)
    past = Past(read_entries(state.runs / previous.run_id))
    job = job or state.home.job(past.start.get("job_path") or previous.job)
    if job.name != previous.job:
        raise ConfigError.at(_FLAG, f"that run is of job '{previous.job}'; name that job, or none")
    if not (overrides.model or overrides.base_url):
        model, base_url = past.start.get("model_flag"), past.start.get("base_url_flag")
        overrides = replace(overrides, model=model, base_url=base_url)
    plan = make_plan(state.home, job, overrides)
    plan.require_sound()
    if past.system and (not plan.model or plan.model.api != past.start["api"]):
        api = past.start["api"]
        raise ConfigError.at(
            _FLAG, f"the conversation is in the {api} API; use a model that is too"
        )
    return job, previous, overrides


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
