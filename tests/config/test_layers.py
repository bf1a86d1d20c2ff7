"""Packages, other clients' files, config.yaml and the job, one over another."""

import json

import pytest

from cron_runner.config.home import find_home
from tests.rig.packages import ENTRY, EXTRAS, write_package

ENABLED = "plugins: {enabled: [forge]}\n"
USES = "mcp_servers: [forge]"


def test_a_packages_costs_become_native_keys(plan, home):
    root = write_package(home)
    server = plan(USES, ENABLED).servers["forge"]
    assert (server.terms.limit, server.terms.trusted, server.entry.timeout) == (200, False, 1500)
    assert server.terms.prices["spin"].describe("credits") == "3-30 credits (3 a turn)"
    assert server.entry.args == (f"{root}/main.js", "${HOME}")
    assert server.entry.cwd == server.entry.env["PLUGIN_DATA"] == f"{home.path}/state/plugins/forge"


def test_each_key_that_a_layer_sets_is_replaced_whole_and_the_rest_inherited(plan, home):
    write_package(home)
    config = (
        ENABLED + "mcp_servers: {forge: {url: 'http://127.0.0.1/mcp', extra_costs: {carve: 1}}}"
    )
    server = plan("mcp_servers: {forge: {spend_limit: 0, extra_costs: {new: 2}}}", config).servers[
        "forge"
    ]
    assert (server.entry.command, server.entry.args, server.entry.env) == (None, (), {})
    assert (server.terms.limit, server.terms.trusted, server.dropped_prices) == (None, False, ())
    assert {tool: price.high for tool, price in server.terms.prices.items()} == {
        "carve": 1,
        "spin": 30,
        "new": 2,
    }
    server = plan("mcp_servers: {forge: {trust: full, tool_costs: {carve: 9}}}", config).servers[
        "forge"
    ]
    assert (server.terms.limit, server.terms.trusted, server.dropped_prices) == (
        200,
        True,
        ("spin",),
    )


def test_a_package_gets_its_variables_but_never_the_models_key(plan, home):
    env = {
        name: f"${{{name}}}" for name in ("FORGE_KEY", "OPENAI_API_KEY", "MY_MODEL_KEY", "UNSET")
    }
    write_package(home, ENTRY | {"env": env})
    home.write(".env", "FORGE_KEY=f\nOPENAI_API_KEY=o\nMY_MODEL_KEY=m")
    server = plan(USES, ENABLED + "model: {api_key: '${MY_MODEL_KEY}'}").servers["forge"]
    assert server.entry.env.keys() == {"FORGE_KEY", "PLUGIN_ROOT", "PLUGIN_DATA"}
    assert server.withheld_variables == ("OPENAI_API_KEY", "MY_MODEL_KEY", "UNSET")


@pytest.mark.parametrize(
    ("entry", "extras", "said"),
    [
        ({}, {"costs": {"carve": True}}, "servers.forge.costs.carve: 'true' is not valid"),
        ({}, {"costs": [5]}, "servers.forge.costs"),
        ({}, {"spend_limt": 5}, "did you mean `spend_limit`"),
        ({"command": "./../../bin/sh"}, {}, "leads out of the package"),
        ({"command": "./link/sh"}, {}, "leads out of the package"),
        ({"command": "/bin/sh"}, {}, "must be a bare name"),
        ({"cwd": "data"}, {}, "must start with ./"),
        ({"cwd": "${PLUGIN_DATA}/.."}, {}, "leads out"),
        ({"env": {"PLUGIN_ROOT": "x"}}, {}, "must not set"),
        ({"url": "https://127.0.0.1"}, {}, "unknown key"),
        ({"type": "websocket"}, {}, "'stdio', 'streamable-http' or 'sse'"),
    ],
)
def test_a_malformed_package_entry_keeps_its_server_from_loading(faults, home, entry, extras, said):
    root = write_package(home, ENTRY | entry, EXTRAS | extras)
    (root / "link").symlink_to("/bin")
    assert said in faults(USES, ENABLED)
    assert said in faults(USES, ENABLED + "mcp_servers: {forge: {command: mine}}")


@pytest.mark.parametrize("manifest", ["{", "{}", None])
def test_an_override_does_not_run_unpriced_when_its_package_is_broken_or_gone(
    faults, home, manifest
):
    path = write_package(home) / "plugin.json"
    path.unlink() if manifest is None else path.write_text(manifest)
    assert "plugin.json" in faults(USES, ENABLED + "mcp_servers: {forge: {command: mine}}")
    assert not faults("mcp_servers: {other: {command: other}}", ENABLED)


def test_plugins_validate_shows_prices_limits_and_variables(home):
    outcome = home.cli("plugins", "validate", write_package(home))
    lines = [
        "server costs: forge",
        "carve: 5-25 credits",
        "spend_limit: 200 credits",
        "the variable FORGE_KEY",
    ]
    assert outcome.code == 0 and all(line in outcome.stdout for line in lines)
    broken = home.cli("plugins", "validate", write_package(home, extras={"costs": {"carve": -1}}))
    assert (
        broken.code == 2 and "costs.carve" in broken.stderr and "server costs" not in broken.stdout
    )


def test_prices_can_be_added_to_another_clients_server(plan, faults, home):
    home.write(
        "desktop.json",
        json.dumps(
            {
                "mcpServers": {
                    "a": {"command": "a", "autoApprove": []},
                    "off": {"command": "b", "disabled": True},
                }
            }
        ),
    )
    home.write(
        "app/.vscode/mcp.json",
        """{
          // Comments and trailing commas, as VS Code allows.
          "servers": {
            "b": {"type": "sse", "url": "http://127.0.0.1:1/sse", /* "dev": {} */},
            "c": {"command": "node", "args": ["${workspaceFolder}/c.js"], "env": {"K": "${input:c-key}"}},
          },
        }""",
    )
    config = "include: [desktop.json, app/.vscode/mcp.json]\nmcp_servers: {a: {tool_costs: {x: 1}, spend_limit: 5}}"
    loaded = plan("", config)
    assert (list(loaded.servers), loaded.terms["a"].limit) == (["a", "b"], 5)
    assert "mcp.json:5: servers.c.env.K: the variable C_KEY is not set" in faults(
        "mcp_servers: [c]", config
    )
    home.write(".env", "C_KEY=k")
    assert plan("", config).servers["c"].entry.args == (f"{home.path}/app/c.js",)


HERMES = """
model: {default: big-20b, provider: "custom:lab", base_url: '', api_mode: null, context_length: 65536}
providers:
  lab: {api: "http://127.0.0.1:9/v1", key_env: LAB_KEY, models: [{model: big-20b}]}
custom_providers: []
timezone: ''
plugins: {enabled: [disk-cleanup], disabled: [], entries: {}}
command_allowlist: ["rm -rf build", "mcp:shop/draw"]
approvals: {mode: manual}
mcp_servers:
  shop: {command: shop, args: "--fast 'a b'", env: , trust: untrusted, sampling: {enabled: false}, tools: {include: , resources: false}}
  notes: {url: "https://127.0.0.1/mcp", auth: oauth}
"""


def test_a_whole_hermes_config_loads(plan, home):
    home.write(".env", "LAB_KEY=lab-key-1")
    loaded = plan("prompt: Go.\nmodel: {spend_limit: 0}", HERMES)
    assert (loaded.problems, list(loaded.skipped)) == ([], [])
    assert (loaded.model.name, loaded.model.base_url, loaded.model.api_key) == (
        "big-20b",
        "http://127.0.0.1:9/v1",
        "lab-key-1",
    )
    shop = loaded.servers["shop"]
    assert (shop.entry.args, shop.terms.approved) == (("--fast", "a b"), ("draw",))


def test_the_environment_wins_over_credentials_and_those_over_dotenv(plan, home, clean_environment):
    (
        home.write(".env", "A=file\nB=file\nC=file"),
        home.write("credentials/A", "unit\n"),
        home.write("credentials/B", "unit\n"),
    )
    clean_environment.setenv("CREDENTIALS_DIRECTORY", str(home.path / "credentials"))
    clean_environment.setenv("A", "shell")
    job = "mcp_servers: {s: {command: s, args: ['${A}', '${env:B}', '${C:-x}', '${UNSET:-y}']}}"
    assert plan(job).servers["s"].entry.args == ("shell", "unit", "file", "y")


def test_the_home_is_found_in_the_documented_order(home, tmp_path, monkeypatch):
    monkeypatch.delenv("CRON_RUNNER_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert find_home(None, "job") == tmp_path / ".cron-runner"
    assert find_home(None, "home/jobs/job.yaml") == home.path
    monkeypatch.chdir(home.path)
    assert find_home(None) == home.path
    monkeypatch.setenv("CRON_RUNNER_HOME", "/chosen")
    assert (str(find_home(None, "jobs/job.yaml")), find_home(tmp_path)) == ("/chosen", tmp_path)
