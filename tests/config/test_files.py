"""Files as people really save them, and files past the limits."""

import json
import resource
from contextlib import suppress
from decimal import Decimal

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cron_runner.config.check import review, worst_cases
from cron_runner.config.errors import ConfigError
from cron_runner.config.home import Home
from cron_runner.config.parse import files
from cron_runner.config.plan import draft_plan
from cron_runner.config.schema.config import ConfigEntry
from cron_runner.config.schema.jobs import JobEntry
from cron_runner.config.schema.model import ModelEntry
from cron_runner.config.schema.servers import ServerEntry

JOB = """\
# Zoë's job
steps: [{tool: shop/draw, arguments: {n: 2, answer: no, zip: 010, ratio: 5e-3, fast: True}}]
timezone: europe/berlin
mcp_servers:
  shop:
    command: shop
    args: [--port, 010, true]
    env: {RATE: 1.10, DEBUG: no, KEY: "${KEY}"}
    trust: Full
    tool_costs: {draw: 5e-3}
    spend_limit: 1_000
"""
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("name", "newline"), [("job.yaml", "\n"), ("job.yml", "\r\n"), ("job.YAML", "\r\n")]
)
def test_every_way_of_saving_gives_the_same_plan(home, encoding, name, newline):
    (home.path / "jobs" / name).write_text(JOB, encoding, newline=newline)
    (home.path / ".env").write_text("export KEY='pa$${word}' # note\n", encoding, newline=newline)
    (home.path / "config.yml").write_text("---\nstate_dir: élan\n", encoding, newline=newline)
    loaded = Home(home.path)
    plan = draft_plan(loaded, loaded.job("job")).validated()
    assert (loaded.state_dir.name, str(plan.job.zone)) == (
        "élan",
        "Europe/Berlin",
    )
    shop = plan.servers["shop"]
    assert shop.entry.args == ("--port", "010", "true")
    assert shop.entry.env == {"RATE": "1.10", "DEBUG": "no", "KEY": "pa$${word}"}
    assert (shop.terms.limit, shop.terms.prices["draw"].high, shop.terms.trusted) == (
        1000,
        Decimal("0.005"),
        True,
    )
    assert plan.job.entry.steps[0].arguments == {
        "n": 2,
        "answer": "no",
        "zip": "010",
        "ratio": 0.005,
        "fast": True,
    }


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "prompt: a\nschedule: */5 * * * *",
            'job.yaml:2: schedule: YAML needs you to quote this value: "*/5 * * * *"',
        ),
        ("prompt: a\nschedule: * * * * *", "quote this value"),
        ("prompt: a\nschedule: @daily # note", 'quote this value: "@daily"'),
        (
            "prompt: a\nschedule: 0 25 * * *",
            "job.yaml:2: schedule: '0 25 * * *' is not valid; bad hour",
        ),
        ("prompt: a\nmcp_servers:\n\tshop: {}", "indent with spaces"),
        ("```yaml\nprompt: a\n```", "Markdown fence"),
        (
            "prompt:\xa0a\ntimeout: 5",
            "job.yaml:1: mapping values are not allowed in this context; replace the no-break",
        ),
        ("prompt: a: b", "quote any value"),
        ("prompt: a\n---\nprompt: b", "second document"),
        ("prompt: a\ntimezone: Europe/Berlln", "such as Europe/Berlin"),
        ("prompt: a\nkeep_runs: 30", "such as 90s"),
        ("- prompt: a", "write `key: value` lines"),
        ("prompt: a\nx: " + "[" * 40 + "]" * 40, "nested over 32 levels"),
        ("prompt: a\nx: " + "[" * 100_000, "job.yaml:2: "),
        ("prompt: a" + " " * 2**22, "over 4 MiB"),
    ],
    ids=lambda text: text[:30],
)
def test_a_file_that_cannot_be_read_names_the_cause(faults, text, said):
    assert said in faults(text)


def test_text_that_is_not_unicode_names_its_line(home):
    (home.path / "jobs/job.yaml").write_bytes("# ok\nprompt: café".encode("cp1252"))
    assert "job.yaml:2: is not UTF-8" in str(Home(home.path).job("job").problems[0])


def test_two_files_for_one_job_are_an_error(home):
    home.write("jobs/job.yaml", JOB), home.write("jobs/job.yml", JOB)
    assert "same name" in str(Home(home.path).job("job").problems[0])


def test_aliases_that_explode_are_refused_under_a_memory_cap(home):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 20)]
    home.write("config.yaml", "\n".join(["a0: &a0 lol", *levels]))

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (200 * 2**20,) * 2)

    outcome = home.finish(home.start("check", program="cron-runner", preexec_fn=cap))
    assert outcome.code == 2 and "over 200,000 values" in outcome.stderr


def test_anchors_and_merge_keys_work(plan):
    config = "x-base: &base {command: shop, tool_costs: {a: 1}, spend_limit: 5}\nmcp_servers:\n  shop: {<<: *base, spend_limit: 7}"
    assert plan("", config).terms["shop"].limit == 7


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.text(max_size=9).filter("<<".__ne__), st.text()), st.booleans())
def test_json_with_comments_and_tabs_reads_as_json_does(tmp_path, document, is_ascii):
    text = json.dumps(document, indent="\t", ensure_ascii=is_ascii)
    (tmp_path / "a.json").write_text(f'// "a\n/* b\n*/{text} // c', "utf-8")
    assert files.read(tmp_path / "a.json").data() == document


WORDS = sorted(
    {
        *JobEntry.model_fields,
        *ConfigEntry.model_fields,
        *ModelEntry.model_fields,
        *ServerEntry.model_fields,
        "shop",
        "credits",
        "limit",
        "per",
        "providers",
        "custom_providers",
        "command_allowlist",
    }
)
junk = st.recursive(
    st.sampled_from(
        [
            None,
            "",
            "shop",
            "day",
            "a/b",
            "${X}",
            "[",
            "\0",
            "~x",
            0,
            5,
            -1,
            True,
            "http://127.0.0.1",
            "@daily",
        ]
    ),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=3)
    ),
    max_leaves=6,
)


def documents(kind):
    """Mostly real keys with wrong values, so that the deeper checks are reached."""

    def of(model):
        return st.dictionaries(st.sampled_from(sorted(model.model_fields)), junk, max_size=3)

    shop = of(ServerEntry).map(lambda entry: {"shop": {"command": "shop"} | entry})
    model = of(ModelEntry).map(lambda entry: {"name": "ollama/m"} | entry)
    usual = st.fixed_dictionaries({}, optional={"mcp_servers": shop, "model": model})
    return st.builds(dict.__or__, usual, of(kind)) | junk


@settings(max_examples=250, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(documents(ConfigEntry), documents(JobEntry))
def test_any_documents_give_a_plan_or_problems_with_places(home, config, job):
    from datetime import UTC, datetime

    home.write("config.yaml", yaml.safe_dump(config))
    home.write(
        "jobs/job.yaml", yaml.safe_dump({"prompt": "Go."} | job if isinstance(job, dict) else job)
    )
    with suppress(ConfigError):
        found = review(Home(home.path))
        assert all(str(problem).startswith(str(home.path)) for problem in found.errors)
        cases = worst_cases(found.plans[0], found.tasks.get("job"), datetime.now(UTC))
        assert all(case["unit"] for case in cases)
