"""A typo never drops a budget."""

import pytest

SERVER = "mcp_servers:\n  shop:\n    command: shop\n"
PRICED = f"{SERVER}    tool_costs: {{draw: 20}}\n"
USES_SHOP = "mcp_servers: [shop]"


@pytest.mark.parametrize(
    "value",
    [
        "true",
        "lots",
        ".nan",
        "NaN",
        ".inf",
        "-1",
        "",
        "''",
        "~",
        "[1, 2]",
        "1,000",
        "$5",
        "1:30",
        "0x10",
        "1e99",
        "1e-30",
    ],
)
def test_a_limit_is_a_finite_number(faults, value):
    said = faults(USES_SHOP, f"{PRICED}    spend_limit: {value}")
    assert (
        said.startswith("config.yaml:5: mcp_servers.shop.spend_limit: ")
        and "write a number" in said
    )


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("tool_costs: {draw: [20, 5]}", "tool_costs.draw: ['20', '5'] is not valid; write a range"),
        ("tool_costs: {draw: [1, 2, 3]}", "low first"),
        ("tool_costs: {draw: }", "tool_costs.draw: is empty"),
        ("tool_costs: {draw: {credit: 5}}", "did you mean `credits`"),
        ("tool_costs: {draw: {note: dear}}", "needs `credits`"),
        ("tool_costs: {draw: {credits: 1, times: }}", "`times` is empty"),
        ("tool_costs: {draw: {credits: 1, times: {argument: n, per: 0}}}", "above 0"),
        (
            f"tool_costs: {{a: {{credits: 1, times: {{argument: n.{'9' * 5000}}}}}}}",
            "200 characters",
        ),
        (f"arguments: {{draw: {{{'a.' * 500}a: 1}}}}", "200 characters"),
        ("tool_costs:", "tool_costs: is empty"),
        ("tool_costs: {draw: 1, draw: 2}", "is also set on line 4"),
        ("tool_costs: {'draw_*': 1}", "is a pattern"),
        ("tool_costs: {draw: 1, spend_limit: 5}", "write `spend_limit` level with `tool_costs`"),
        ("env: {KEY: x, spend_limit: 5}", "spend_limit is indented under this key"),
        ("sampling: {spend_limit: 5}", "spend_limit is indented under this key"),
        ("spend_limt: 5", "spend_limt: unknown key; did you mean `spend_limit`"),
        ("spend_limt:", "did you mean `spend_limit`"),
        ("spend_limit: 5", "guards nothing"),
        ("cost_unit: " + "x" * 33, "1 to 32 characters"),
        ("trust: untrused", "'untrused' is not valid; it must be 'full' or 'untrusted'"),
        ("url: http://127.0.0.1", "not both"),
        ("env: {KEY: '${NOT_SET}'}", "the variable NOT_SET is not set"),
    ],
    ids=lambda text: text[:60],
)
def test_a_bad_entry_names_its_line_and_a_remedy(faults, lines, said):
    found = faults(USES_SHOP, f"{SERVER}    {lines}")
    assert (
        found.startswith("config.yaml:4: mcp_servers.shop") and said in found and "\n" not in found
    )


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ("bugdets: []", "did you mean `budgets`"),
        ("budget: []", "did you mean `budgets`"),
        ("mcpServers: {}", "did you mean `mcp_servers`"),
        ("spend_limit: 5", "indent it under its server"),
        ("budgets:", "is empty"),
        (f"{PRICED}  spend_limit: 5", "is a setting, not a server"),
        ("budgets: [{limit: 0, per: day}]", "guards nothing"),
        ("budgets: [{limit: 5, per: year}]", "'month'"),
        ("budgets: [{limit: 5}]", "needs `per`"),
        ("budgets: [{limit: 5, per: day, resets_on: 3}]", "needs `per: month`"),
        (f"{PRICED}budgets: [{{server: shoo, limit: 5, per: day}}]", "did you mean `shop`"),
        (f"{SERVER}budgets: [{{server: shop, limit: 5, per: day}}]", "has no prices"),
        (f"{PRICED}budgets: [{{limit: 5, per: day}}]", "no `usd_per_unit`"),
        (f"{PRICED}include: [gone.json]", "there is no file"),
    ],
)
def test_a_fault_that_could_hide_a_limit_stops_the_job(faults, config, said):
    assert said in faults("", config)


@pytest.mark.parametrize(
    "line", ["fallback: ollama/other", "retry_for: 1h", "params: {seed: 1}", "base_url: x"]
)
def test_a_key_of_the_model_says_where_it_belongs(faults, line):
    assert "indent it under `model`" in faults(f"prompt: Go.\n{line}", "")


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("retries: 3", "unknown key; remove it (`cron-runner schema job` lists the keys)"),
        ("name: nightly", "unknown key; remove it"),
        ("max_tokens: 3", "unknown key; remove it"),
        ("notify: {email: a}", "unknown key; the keys here are urls, when"),
        ("steps: [{tool: shop/a, params: {}}]", "the keys here are tool, arguments"),
        ("mcp_servers: {shop: {tags: []}}", "unknown key; remove it"),
        ("mcp_servers: [stock]", "; choose from `shop`"),
        ("context_from: nightly", "; choose from `job`"),
    ],
)
def test_a_name_that_is_near_nothing_gets_the_choices_and_no_guess(faults, lines, said):
    found = faults(lines, PRICED)
    assert said in found and "did you mean" not in found


def test_an_override_that_is_near_nothing_still_stops_the_nearest_server(faults):
    found = faults(USES_SHOP, f"{PRICED}  store: {{spend_limit: 5}}")
    assert "`shop`, the nearest, does not start" in found and "did you mean" not in found


def test_a_template_that_is_too_deep_is_an_error(faults):
    assert "nested too deeply" in faults(f"output: '{{{{ {'(' * 500} }}}}'")


def test_all_errors_come_at_once(faults):
    job = "prompt: Go.\nshedule: '@daily'\ntimeout: soon\nmodel: {name: ollama/m, spend_limt: 1}\nmcp_servers: [shop, shoo]"
    said = faults(job, f"{SERVER}    trust: some\n    spend_limit: none")
    places = [line.split(": ")[0] for line in said.splitlines()]
    assert sorted(places) == [
        "config.yaml:4",
        "config.yaml:5",
        *(f"jobs/job.yaml:{n}" for n in (2, 3, 4, 5)),
    ]


def test_a_bad_server_matters_only_to_the_jobs_that_use_it(plan):
    config = f"{PRICED}  other: {{command: other, spend_limit: x}}"
    assert not plan(USES_SHOP, config).problems
    uses_all = plan("", config)
    assert (
        uses_all.problems,
        list(uses_all.servers),
        list(uses_all.skipped),
    ) == ([], ["shop"], ["other"])


def test_a_good_override_does_not_excuse_a_bad_limit_under_it(faults):
    assert "config.yaml:5" in faults(
        "mcp_servers: {shop: {spend_limit: 5}}", f"{PRICED}    spend_limit: x"
    )


def test_a_misspelt_override_stops_the_jobs_of_the_server_it_was_meant_for(faults):
    config = f"{PRICED}  other: {{command: other}}\n  shoo: {{spend_limit: 5}}"
    assert "did you mean `shop`" in faults(USES_SHOP, config)
    assert "did you mean `shop`" in faults("", config)
    assert "did you mean `shop`" in faults("mcp_servers: {shoo: {spend_limit: 5}}", PRICED)
    assert not faults("mcp_servers: [other]", config)


@pytest.mark.parametrize("change", ["extra_costs: {draw: 1}", "tool_costs: {}", "cost_unit: beans"])
def test_a_job_cannot_reprice_a_server_under_a_shared_budget(faults, change):
    config = f"{PRICED}budgets: [{{server: shop, limit: 5, per: day}}]"
    assert "no job may change" in faults(f"mcp_servers: {{shop: {{{change}}}}}", config)
    assert not faults("mcp_servers: {shop: {spend_limit: 1}}", config)


def test_a_message_shows_no_secret(faults, clean_environment):
    clean_environment.setenv("KEY", "sk-very-secret")
    said = faults(USES_SHOP, f"{SERVER}    env: KEY=sk-very-secret\n    timeout: ${{KEY}}")
    assert said.count("\n") == 1 and "very-secret" not in said
