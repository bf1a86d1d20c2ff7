"""Other clients' files: what they narrow stays narrow."""

import json

import pytest

from cron_runner.servers.listing import is_wanted
from tests.rig.home import IMAGE, steps

TOOLS = ["draw", "film", "look"]
CODEX = '[mcp_servers.shop]\ncommand = "shop"\n'


def servers(**keys):
    return {"mcpServers": {"shop": {"command": "shop"} | keys}}


@pytest.fixture
def include(home):
    """Writes each file, and returns the line of config.yaml that includes them."""

    def write(*contents):
        names = []
        for number, content in enumerate(contents):
            suffix = "toml" if isinstance(content, str) else "json"
            names.append(home.write(f"client{number}.{suffix}", content).name)
        return f"include: {json.dumps(names)}\n"

    return write


def offered(loaded, server="shop"):
    assert (loaded.problems, loaded.skipped) == ([], {})
    return [tool for tool in TOOLS if is_wanted(tool, loaded.servers[server].entry.tools)]


@pytest.mark.parametrize("client", ["gemini", "codex", "plugin"])
def test_an_excluded_tool_is_not_bought_until_the_job_names_it(home, include, client):
    entry = {key: home.sdk_vendor()[key] for key in ("command", "args")}
    toml = "".join(f"{key} = {json.dumps(value)}\n" for key, value in entry.items())
    contents = {
        "gemini": [{"mcpServers": {"shop": entry | {"excludeTools": ["create_image"]}}}],
        "codex": [f'[mcp_servers.shop]\n{toml}disabled_tools = ["create_image"]'],
        "plugin": [{"shop": entry}, {"permissions": {"deny": ["mcp__shop__create_image"]}}],
    }
    home.write("config.yaml", include(*contents[client]))
    home.job(shop={"tools": {"include": ["*"]}}, steps=steps(IMAGE))
    assert "no tool 'shop/create_image' is on offer" in home.run().end["error"]
    assert home.bill == []
    home.job(shop={"tools": {"include": ["create_image"]}}, steps=steps(IMAGE))
    assert home.run().code == 0
    assert home.bill == [{"tool": "create_image", "credits": 20}]


@pytest.mark.parametrize(
    "content",
    [
        servers(excludeTools=["draw"]),
        servers(disabledTools=["Draw"]),
        servers(includeTools=["film", "look(query)"]),
        servers(includeTools=TOOLS, excludeTools=["draw"]),
        servers(tools=["film", "look"]),
        servers(tools={"exclude": "dr*"}),
        servers() | {"excludeTools": ["draw", "run_shell_command(rm)"]},
        servers() | {"tools": {"exclude": ["shop__draw"]}},
        servers() | {"tools": {"exclude": ["mcp_shop_draw", "mcp_other_film"]}},
        servers() | {"tools": {"confirmationRequired": ["mcp_*_draw"]}},
        servers() | {"permissions": {"deny": ["mcp__shop__draw", "mcp__other", "look", "Read(*)"]}},
        servers() | {"permissions": {"deny": ["mcp__plugin_kit_shop__draw"]}},
        servers() | {"permissions": {"deny": ["Mcp(shop:draw)"]}},
        servers() | {"permissions": {"ask": ["mcp__shop__dr*"]}},
        servers()
        | {
            "permissions": {
                "defaultMode": "dontAsk",
                "allow": ["mcp__shop__film", "mcp__shop__look"],
            }
        },
        {"mcp_servers": {"shop": {"command": "shop", "tools": {"include": ["film", "look"]}}}},
        CODEX + 'enabled_tools = ["draw", "film", "look"]\ndisabled_tools = ["draw"]',
        CODEX + 'tools.draw.approval_mode = "prompt"\ntools.film.approval_mode = "approve"',
        CODEX + "tools.draw.enabled = false",
        CODEX
        + 'default_tools_approval_mode = "prompt"\ntools.film.approval_mode = "approve"\ntools.look.approval_mode = "approve"',
    ],
    ids=str,
)
def test_a_narrowed_tool_comes_back_only_by_its_name(plan, include, content):
    config = include(content)
    assert offered(plan("", config)) == ["film", "look"]
    assert offered(plan("mcp_servers: {shop: {tools: {exclude: film}}}", config)) == ["look"]
    widened = "mcp_servers: {shop: {command: mine, tools: {include: ['*', 'dra?']}}}"
    assert offered(plan(widened, config)) == ["film", "look"]
    assert offered(plan("mcp_servers: {shop: {tools: {include: ['*', draw]}}}", config)) == TOOLS


def test_one_included_file_cannot_undo_anothers_exclusion(plan, include):
    config = include(servers(excludeTools=["draw"]), servers(tools={"include": ["draw", "film"]}))
    assert offered(plan("", config)) == ["film"]


@pytest.mark.parametrize(
    "content",
    [servers(includeTools=[]), servers() | {"permissions": {"deny": ["mcp__shop"]}}],
    ids=str,
)
def test_all_tools_can_be_excluded(plan, include, content):
    assert offered(plan("", include(content))) == []


def test_a_tool_that_needs_a_question_waits_for_approve(plan, include):
    config = include(CODEX + 'default_tools_approval_mode = "prompt"\ndisabled_tools = ["film"]')
    loaded = plan("", config)
    assert offered(loaded) == []
    assert "client0.toml:3: mcp_servers.shop.default_tools" in loaded.servers["shop"].warnings[0]
    loaded = plan("mcp_servers: {shop: {approve: ['*']}}", config)
    assert (offered(loaded), loaded.servers["shop"].warnings) == (["draw", "look"], [])


@pytest.mark.parametrize(
    "contents",
    [
        [servers(trust=False)],
        [servers(trust=False), servers(trust=True)],
        [servers(trust=True) | {"general": {"defaultApprovalMode": "plan"}}],
        [CODEX + 'default_tools_approval_mode = "writes"'],
    ],
    ids=str,
)
def test_a_mode_that_asks_before_writes_makes_the_server_untrusted(plan, include, contents):
    assert not plan("", include(*contents)).terms["shop"].trusted


@pytest.mark.parametrize(
    "contents",
    [
        [CODEX + "enabled = false"],
        [servers(disabled=True)],
        [servers() | {"mcp": {"allowed": ["other"]}}],
        [servers() | {"mcp": {"allowed": ["shop"], "excluded": ["shop"]}}],
        [servers() | {"excludeMCPServers": ["shop"]}],
        [servers() | {"admin": {"mcp": {"enabled": False}}}],
        [servers() | {"chat.mcp.access": "none"}],
        [servers() | {"projects": {"/app": {"disabledMcpServers": ["shop"]}}}],
        [servers() | {"agent": {"disabled_toolsets": ["mcp-shop"]}}],
        [servers() | {"platform_toolsets": {"cron": ["web", "no_mcp"]}}],
        [{"disabledMcpjsonServers": ["shop"]}, servers(enabled=True)],
        [servers(), {"enabledMcpjsonServers": ["other"]}],
        [servers(), {"deniedMcpServers": [{"serverName": "shop"}]}],
        [servers(), {"allowedMcpServers": []}],
    ],
    ids=str,
)
def test_a_server_that_is_switched_off_stays_off_until_enabled(plan, faults, include, contents):
    config = include(*contents) + "mcp_servers: {mine: {command: mine}}"
    assert list(plan("", config).servers) == ["mine"]
    assert "set `enabled: true`" in faults("mcp_servers: [shop]", config)
    assert offered(plan("mcp_servers: {shop: {enabled: true}}", config)) == TOOLS


def test_only_a_rule_that_names_a_server_reaches_one_in_config_yaml(plan, include):
    rules = {"excludeTools": ["draw", "mine__film"], "mcp": {"allowed": ["shop"]}}
    config = include(servers() | rules) + "mcp_servers: {mine: {command: mine}}"
    assert offered(plan("", config), "mine") == ["draw", "look"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (servers(excludeTool=["draw"]), "shop.excludeTool: may narrow"),
        (servers(requireApproval=True), "may narrow"),
        (servers(excludeTools={"draw": True}), "write a list of names"),
        (servers(excludeTools="draw, film"), "write a list of names"),
        (servers(disabled="maybe"), "write true or false"),
        (servers() | {"toolDenylist": ["draw"]}, "toolDenylist: may narrow"),
        (servers() | {"policyPaths": ["rules"]}, "may narrow"),
        (servers() | {"deniedMcpServers": [{"serverUrl": "https://*"}]}, "may narrow"),
        (servers() | {"hooks": {"PreToolUse": [{"matcher": "mcp__.*"}]}}, "may narrow"),
        ({"name": "kit", "mcpServers": "./.mcp.json"}, "include that instead"),
        ({"statusLine": {"type": "command", "command": "date"}}, "has no servers"),
        (CODEX + 'default_tools_approval_mode = "ask"', "client0.toml:3: mcp_servers.shop.default"),
        (CODEX + "args = [a]\n", "client0.toml:3: is not valid TOML"),
        (CODEX + "args = " + "[" * 2000, "levels deep"),
    ],
    ids=lambda value: str(value)[-50:],
)
def test_what_cannot_be_honoured_is_an_error(faults, include, content, said):
    assert said in faults("mcp_servers: [shop]", include(content))


def test_keys_that_narrow_nothing_are_passed_over(plan, include):
    others = {
        "tools": {"allowed": ["draw"], "core": ["read_file"], "enableHooks": True},
        "permissions": {"allow": ["Bash"], "deny": ["WebFetch"]},
        "hooks": {"PreToolUse": [{"matcher": "Bash"}]},
        "enabledMcpjsonServers": [],
        "includeDirectories": ["docs"],
    }
    content = servers(alwaysAllow=["draw"], disabledTools=[], disabled=False, trust=True) | others
    loaded = plan("", include(content))
    assert offered(loaded) == TOOLS and loaded.terms["shop"].trusted


def test_codexs_keys_become_ours(plan, home):
    home.write(".env", "SHOP_TOKEN=t\nREGION=eu")
    home.write(
        "app/.codex/config.toml",
        """model = "any"
        include_apply_patch_tool = true
        [mcp_servers.local]
        command = "./serve"
        cwd = "tools"
        env = { PORT = 8 }
        env_vars = ["REGION"]
        startup_timeout_ms = 1500
        tool_timeout_sec = 90.5
        [mcp_servers.remote]
        url = "http://127.0.0.1:1/mcp"
        bearer_token_env_var = "SHOP_TOKEN"
        http_headers = { X-Team = "a" }
        env_http_headers = { X-Region = "REGION" }
        """,
    )
    found = plan("", "include: app/.codex/config.toml").servers
    local, remote = found["local"].entry, found["remote"].entry
    assert (local.command, local.cwd) == (
        f"{home.path}/app/tools/./serve",
        f"{home.path}/app/tools",
    )
    assert local.env == {"PORT": "8", "REGION": "eu"}
    assert (local.connect_timeout, local.timeout) == (1.5, 90.5)
    assert remote.headers == {"X-Team": "a", "X-Region": "eu", "Authorization": "Bearer t"}


def test_geminis_keys_become_ours(plan, home):
    home.write(".env", "SHOP_TOKEN=t")
    table = {
        "local": {"command": "a", "env": {"KEY": "$SHOP_TOKEN"}, "timeout": 30000.0},
        "http": {"httpUrl": "http://127.0.0.1:1/mcp", "oauth": {"enabled": True, "clientId": "c"}},
        "sse": {"url": "http://127.0.0.1:1/sse"},
    }
    home.write("app/.gemini/settings.json", {"mcpServers": table})
    found = plan("", "include: app/.gemini/settings.json").servers
    local, http, sse = (found[name].entry for name in table)
    assert (local.env, local.timeout, local.cwd) == ({"KEY": "t"}, 30, f"{home.path}/app")
    assert (http.url, http.auth, http.oauth["client_id"]) == (
        "http://127.0.0.1:1/mcp",
        "oauth",
        "c",
    )
    assert (http.type, sse.type) == (None, "sse")


def test_a_plugins_bare_map_finds_its_own_files(plan, home):
    home.write("kit/.mcp.json", {"servers": {"command": "${CLAUDE_PLUGIN_ROOT}/serve"}})
    server = plan("", "include: kit/.mcp.json").servers["servers"]
    assert server.entry.command == f"{home.path}/kit/serve"
