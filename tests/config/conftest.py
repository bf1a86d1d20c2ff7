from types import SimpleNamespace

import pytest
from msgspec.structs import asdict

from cron_runner.config.home import Home
from cron_runner.config.plan import draft_plan
from cron_runner.config.schema.jobs import Overrides


@pytest.fixture
def plan(home, clean_environment):
    """The plan for a job file's text, under a config.yaml's. A job needs no model by default."""

    def build(job="", config="", **overrides):
        home.write("config.yaml", config)
        home.write(
            "jobs/job.yaml", job if "prompt" in job else f"{job}\nprompt: Go.\nmodel: ollama/m"
        )
        loaded = Home(home.path)
        draft = draft_plan(loaded, loaded.job("job"), Overrides(**overrides))
        return SimpleNamespace(**asdict(draft.plan), problems=draft.problems)

    return build


@pytest.fixture
def faults(plan, home):
    """All that stops the job, as the user reads it."""
    return lambda *files: "\n".join(map(str, plan(*files).problems)).replace(f"{home.path}/", "")
