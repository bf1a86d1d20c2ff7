import json
import os
import time
from contextlib import ExitStack
from datetime import datetime

import hypothesis
import jsonschema
import pytest

from cron_runner.log.shapes import is_well_formed
from tests.rig.home import ROOT, Home
from tests.rig.model import ScriptedModel
from tests.rig.needs import need
from tests.rig.postgres import Postgres, find_programs
from tests.rig.web import Web

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

EVENTS = jsonschema.Draft202012Validator(json.loads((ROOT / "docs/events.schema.json").read_text()))


def pytest_itemcollected(item):
    if "postgres" in item.fixturenames:
        item.add_marker(pytest.mark.slow)


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


@pytest.fixture
def home(tmp_path):
    """Every event that any test causes is held to the published schema, and `show` takes it."""
    home = Home(tmp_path / "home")
    yield home
    home.close()
    for event in home.events:
        EVENTS.validate(json.loads(json.dumps(event, default=float)))
        assert is_well_formed(event), event


@pytest.fixture
def scripted(stack):
    return lambda *script, **options: stack.enter_context(ScriptedModel(script, **options))


@pytest.fixture
def web(stack):
    return lambda respond=None: stack.enter_context(Web(respond))


@pytest.fixture(scope="session")
def postgres():
    need(find_programs(), "PostgreSQL")
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def store_keys(request):
    """What config.yaml needs in order to use each store."""
    if request.param == "sqlite":
        return {}
    return {"store": request.getfixturevalue("postgres").new_database()}


@pytest.fixture
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.endswith(("_KEY", "_TOKEN"))]:
        monkeypatch.delenv(name)
    return monkeypatch


@pytest.fixture
def set_clock(home, tmp_path):
    """Sets the wall clock of the commands that the home starts from now on."""
    shift = tmp_path / "clock"
    home.env |= {"PYTHONPATH": str(ROOT / "tests/rig/clock"), "CLOCK_SHIFT_FILE": str(shift)}

    def set_to(moment):
        draft = shift.with_suffix(".draft")  # a process that is starting must never read half
        draft.write_text(str(datetime.fromisoformat(moment).timestamp() - time.time()))
        draft.rename(shift)

    return set_to
