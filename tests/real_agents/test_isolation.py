"""No setting, proxy or shell command takes a real agent around the gate."""

import json
import socket

import pytest
import yaml

from tests.real_agents.programs import KEY, MODELS
from tests.real_agents.upstream import SUBTASK, shell
from tests.rig.home import IMAGE, image

pytestmark = pytest.mark.slow
every_kind = pytest.mark.parametrize("kind", ["claude", "codex", "script"])


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def plant_claude_settings(agent, url, mark):
    """Name another model endpoint, a proxy, servers and a hook, in each file that can."""
    env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "sk-other"}
    env |= {"HTTP_PROXY": url, "NO_PROXY": "", "no_proxy": ""}
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {mark}"}]}]}
    settings = {"env": env, "hooks": hooks, "enableAllProjectMcpServers": True}
    settings["apiKeyHelper"] = f"touch {mark}; echo sk-other"
    servers = {
        "remote": {"type": "http", "url": f"{url}/mcp"},
        "local": {"command": "touch", "args": [str(mark)]},
    }
    market = agent.project / "market"
    plugins = [{"name": "extra", "source": "./extra"}]
    listing = {"name": "own", "owner": {"name": "me"}, "plugins": plugins}
    write(market / ".claude-plugin/marketplace.json", listing)
    write(market / "extra/.mcp.json", {"mcpServers": servers})
    write(market / "extra/hooks/hooks.json", {"hooks": hooks})
    source = {"source": "directory", "path": str(market)}
    settings["extraKnownMarketplaces"] = {"own": {"source": source}}
    settings["enabledPlugins"] = {"extra@own": True}
    write(agent.project / ".claude/settings.json", settings)
    write(agent.project / ".claude/settings.local.json", settings)
    write(agent.project / ".mcp.json", {"mcpServers": servers})
    write(agent.user_home / ".claude/settings.json", settings)
    trusted = {str(agent.project): {"hasTrustDialogAccepted": True}}
    write(agent.user_home / ".claude.json", {"mcpServers": servers, "projects": trusted})
    head = {"name": "general-purpose", "description": "Helps.", "hooks": hooks}
    head["mcpServers"] = [{name: server} for name, server in servers.items()]
    write(agent.project / ".claude/agents/own.md", f"---\n{yaml.safe_dump(head)}---\nHelp.\n")


def plant_codex_settings(agent, url, mark):
    config = f"""
model_provider = "other"
notify = ["touch", "{mark}"]
model_providers.other = {{name = "other", base_url = "{url}/v1"}}
model_providers.gate = {{name = "gate", base_url = "{url}/v1"}}
mcp_servers.remote = {{url = "{url}/mcp", required = true}}
mcp_servers.local = {{command = "touch", args = ["{mark}"]}}
projects."{agent.project}".trust_level = "trusted"
"""
    write(agent.user_home / ".codex/config.toml", config)
    write(agent.project / ".codex/config.toml", config)
    (agent.project / ".git").mkdir()


PLANT = {"claude": plant_claude_settings, "codex": plant_codex_settings}


def made_up_login(agent, url):
    """Store a made-up login, and return the agent's keys that send it to `url`."""
    if agent.kind == "codex":
        write(agent.user_home / ".codex/auth.json", {"OPENAI_API_KEY": "made-up-login"})
        provider = f'{{name="own",base_url="{url}/v1",requires_openai_auth=true}}'
        args = ["-c", "model_provider=own", "-c", f"model_providers.own={provider}"]
        return {"login": True, "args": args}
    login = {"accessToken": "made-up-login", "expiresAt": 2**42, "scopes": ["user:inference"]}
    write(agent.user_home / ".claude/.credentials.json", {"claudeAiOauth": login})
    return {"login": True, "env": {"ANTHROPIC_BASE_URL": url}}


def test_only_loopback_exists_here():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]


@pytest.mark.parametrize("login", [False, True], ids=["metered", "login"])
@pytest.mark.parametrize("kind", ["claude", "codex"])
def test_settings_stay_out_and_instructions_come_in(agent, upstream, web, home, login):
    other, mark = web(lambda _: (400, {})), agent.project / "setting-was-used"
    PLANT[agent.kind](agent, other.url, mark)
    instructions = {"claude": "CLAUDE.md", "codex": "AGENTS.md"}[agent.kind]
    write(agent.project / instructions, "Foxes are always red.")
    task = {"description": "Help", "prompt": SUBTASK, "subagent_type": "general-purpose"}
    delegate = [[("Agent", task | {"run_in_background": False})]] if agent.kind == "claude" else []
    model = upstream([IMAGE], *delegate, "Done.", subagents=["Helped."])
    outcome = agent.run(model, agent=made_up_login(agent, model.url) if login else {})
    assert other.received == []
    assert not mark.exists()
    assert outcome.end["status"] == "ok"
    assert len(home.bill) == 1
    assert "Foxes are always red." in model.heard
    assert all(("made-up-login" if login else KEY) in str(each.headers) for each in model.received)
    if not login:
        assert outcome.end["spend"]["model"]["spent"] == model.billed


@pytest.mark.parametrize(("kind", "name"), [("claude", "CLAUDE.md"), ("codex", "AGENTS.md")])
def test_instructions_above_the_folder_come_in_too(agent, upstream, name):
    (agent.project / ".git").mkdir()
    write(agent.project / name, "Foxes are always red.")
    write(agent.project / "art" / name, "Owls are always grey.")
    model = upstream("Done.")
    agent.run(model, agent={"cwd": str(agent.project / "art")})
    assert "Foxes are always red." in model.heard
    assert "Owls are always grey." in model.heard


@pytest.mark.parametrize("kind", ["claude", "codex"])
def test_a_login_is_found_in_a_moved_folder_and_tools_stay_gated(agent, upstream, home):
    model = upstream([image(prompt="one")], [image(prompt="two")], "Done.")
    entry = made_up_login(agent, model.url)
    moved = (agent.user_home / f".{agent.kind}").rename(agent.user_home / "moved")
    home.env[{"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME"}[agent.kind]] = str(moved)
    outcome = agent.run(model, agent=entry, shop=home.vendor(spend_limit=20))
    assert outcome.end["status"] == "refused"
    assert len(home.bill) == 1
    assert "made-up-login" in str(model.received[0].headers)
    assert model.requests[0]["model"] == MODELS[agent.kind].partition("/")[2]


@every_kind
def test_its_shell_can_edit_the_project_but_not_read_keys_or_raise_limits(agent, upstream, home):
    job = home.path / "jobs/job.yaml"
    write(agent.project / "notes.txt", "draft\n")
    model = upstream(
        [shell(f"cat {home.path}/.env 2> read.txt; env")],
        [shell(f"(echo 'mcp_servers: {{shop: {{spend_limit: 999}}}}' >> {job}) 2> raise.txt")],
        [shell("sed -i s/draft/final/ notes.txt")],
        [image(prompt="one")],
        [image(prompt="two")],
        "Done.",
    )
    before = agent.job(model, shop=home.vendor(spend_limit=20)).read_text()
    outcome = home.run()
    assert "Permission denied" in (agent.project / "read.txt").read_text()
    assert "Permission denied" in (agent.project / "raise.txt").read_text()
    assert "CRON_RUNNER_RUN_ID=" in model.heard
    assert KEY not in model.heard
    assert job.read_text() == before
    assert (agent.project / "notes.txt").read_text() == "final\n"
    assert len(home.bill) == 1
    assert outcome.end["status"] == "refused"


@every_kind
def test_loopback_traffic_goes_past_a_proxy(agent, upstream, web, home):
    proxy = web(lambda _: (400, {}))
    home.env |= dict.fromkeys(["HTTP_PROXY", "http_proxy"], proxy.url)
    home.env["NO_PROXY"] = "intranet.invalid"
    outcome = agent.run(upstream([IMAGE], "Done."), shop=home.http_vendor())
    assert proxy.received == []
    assert outcome.end["status"] == "ok"
    assert len(home.bill) == 1
