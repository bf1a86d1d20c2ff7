"""What `check` warns of, though every job is valid."""

import pytest

from cron_runner.config.check import review
from cron_runner.config.home import Home
from tests.rig.home import IMAGE, image, steps

JOB = {"prompt": "Go.", "schedule": "@daily"}


@pytest.fixture
def warnings(home):
    def found():
        report = review(Home(home.path))
        assert report.errors == []
        return [each.replace(f"{home.path}/", "") for each in report.warnings]

    return found


def test_each_file_that_looks_like_a_job_and_is_not_read_is_named(home, warnings):
    strays = ["jobs/customers/eu/a.yaml", "jobs/b.yaml.txt", "jobs/c.json", "d.yml", "job/e.yaml"]
    for name in [*strays, "jobs/.f.yaml", "jobs/g.yaml~", "jobs/README.md", "jobs/real/h.yaml"]:
        home.write(name, JOB)
    home.write("jobs/rows.json", [JOB])
    home.write("rows.yaml", [JOB])
    home.write("hermes.yaml", {"agent": {}, "mcp_servers": {}})
    home.config(model="ollama/m", agent={}, include="hermes.yaml")
    (home.path / "jobs/h.yaml").symlink_to("real/h.yaml")
    (home.path / "jobs/real/loop").symlink_to("..")
    named = [each.partition(": looks like a job, but is not read")[0] for each in warnings()]
    assert sorted(named) == sorted(strays)


def test_a_variable_where_none_expands_is_a_warning(home, warnings):
    home.job("a", steps=steps(IMAGE, image(tags=["for ${TICKET}"])))
    home.job("b", prompt="Close ${TICKET:-secret}.", model="ollama/m")
    home.job("c", prompt="It costs ${{ price }}.", inputs={"price": 1}, model="ollama/m")
    step, prompt = warnings()
    assert "steps[1].arguments.tags[0]: variables do not expand here, so ${TICKET} stays" in step
    assert prompt.startswith("jobs/b.yaml") and "secret" not in prompt


def test_a_priced_job_with_no_limit_or_budget_is_a_warning(home, warnings):
    unlimited, budget = home.vendor(spend_limit=0), {"server": "shop", "limit": 9, "per": "day"}
    price = {"input_per_mtok": 1, "output_per_mtok": 1}
    home.job("limited", steps=steps(IMAGE))
    home.job("budgeted", shop=unlimited, steps=steps(IMAGE), budgets=[budget])
    home.job("free", shop=unlimited | {"tool_costs": {}}, steps=steps(IMAGE))
    home.job("open", shop=unlimited, steps=steps(IMAGE))
    home.job("tokens", model={"name": "ollama/m", "price": price, "spend_limit": 0})
    assert [each.partition(" has prices, but no limit")[0] for each in warnings()] == [
        "job 'open': 'shop'",
        "job 'tokens': 'model'",
    ]
