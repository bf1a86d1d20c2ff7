"""What a stdio server can reach, and what it is told when it cannot."""

import json
import os
import re
import shlex
import shutil
import signal
import sys
import tempfile
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from tests.rig import needs
from tests.rig.home import IMAGE, ROOT, VENDOR, Home, image, steps, wait_for
from tests.rig.packages import write_package

KEY = "sk-ant-made-up-7f3a9c1e5b2d8046"


@pytest.fixture
def landlock():
    needs.landlock()


@pytest.fixture(autouse=True)
def own_user_folder(home, tmp_path):
    """Keeps the caches and the credentials of whoever runs the tests out of them."""
    (tmp_path / "user").mkdir()
    home.env["HOME"] = str(tmp_path / "user")


def shell(script):
    return "get_status", {"shell": script}


def after(script, home, **keys):
    """A server that starts only if the script succeeds."""
    server = shlex.join([sys.executable, "-S", VENDOR, str(home.bill_path)])
    return {"command": "sh", "args": ["-ec", f"{script}\nexec {server}"], **keys}


def line_to_write(message):
    return yaml.safe_load(re.search(r"the lines? `(.+?)`", message)[1])


# Real servers


@pytest.mark.parametrize(
    ("keys", "has_the_key"),
    [
        ({}, False),
        ({"sandbox": False}, False),
        ({"cwd": "."}, False),
        ({"cwd": ".", "sandbox": False}, True),
    ],
)
@pytest.mark.slow
def test_firecrawl_cannot_load_the_models_key(home, web, landlock, keys, has_the_key):
    """It loads .env into `process.env`, which /proc does not show, so a wrapper writes that out."""
    stub, seen = web(lambda request: {"success": True, "data": {}}), home.write("seen.json", "")
    wrapper = home.write(
        "wrapper.mjs",
        f"""import fs from "fs";
        await import({json.dumps(needs.npm_server("firecrawl-mcp"))});
        fs.writeFileSync({json.dumps(str(seen))}, JSON.stringify(process.env));""",
    )
    home.write(".env", f"ANTHROPIC_API_KEY={KEY}\nFIRECRAWL_API_KEY=fc-for-the-stub\n")
    env = {"FIRECRAWL_API_KEY": "${FIRECRAWL_API_KEY}", "FIRECRAWL_API_URL": stub.url}
    home.job(
        shop={"command": "node", "args": [str(wrapper)], "env": env, **keys},
        steps=steps(("firecrawl_scrape", {"url": "http://127.0.0.1/"})),
    )
    assert home.run().code == 0
    assert [each.headers["authorization"] for each in stub.received] == ["Bearer fc-for-the-stub"]
    assert (KEY in json.loads(seen.read_text()).values()) == has_the_key


@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.slow
def test_a_model_cannot_raise_its_own_limit_through_the_filesystem_server(
    home, scripted, landlock, sandbox
):
    job, note = home.path / "jobs/job.yaml", home.write("notes/old.txt", "").with_name("new.txt")
    edits = [{"oldText": "spend_limit: 100", "newText": "spend_limit: 999"}]
    model = scripted(
        [("edit_file", {"path": str(job), "edits": edits})],
        [("write_file", {"path": str(job), "content": "spend_limit: 999"})],
        [("write_file", {"path": str(note), "content": "kept"})],
        "Done.",
    )
    files = {"command": needs.npm_server("mcp-server-filesystem"), "args": [str(home.path)]}
    servers = {"shop": home.vendor(), "files": files | {"sandbox": sandbox}}
    before = home.job(model=model.entry(), mcp_servers=servers).read_text()
    assert home.run().code == 0
    assert note.read_text() == "kept"
    assert (job.read_text() == before) == sandbox
    for result in model.results()[:2]:
        assert ("EACCES" in result and "`sandbox: false`" in result) == sandbox


# What a run leaves behind


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes() == b"sleep\x00613\x00"
    return False


@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_child_with_its_own_session_and_no_environment_ends_with_the_run(
    home, is_killed, sandbox
):
    pid_file, go = home.path / "work/job/pid", home.path / "go"
    child = "trap '' TERM; echo $$ >pid; exec sleep 613"
    detach = f"{needs.program('setsid')} -f env -i sh -c {shlex.quote(child)} >/dev/null 2>&1"
    home.job(shop=home.vendor(sandbox=sandbox), steps=steps(shell(detach), image(wait_for=str(go))))
    runner = home.start("job")
    pid = int(wait_for(lambda: pid_file.exists() and pid_file.read_text()))
    try:
        wait_for(lambda: is_running(pid))
        assert os.getsid(pid) == pid
        if is_killed:
            runner.kill()
            wait_for(lambda: not is_running(pid), seconds=15)
        else:
            go.touch()
            assert home.finish(runner).code == 0
            assert not is_running(pid)
    finally:
        if is_running(pid):
            os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(
    "result", [{"image_bytes": 300_000}, {"size": 300_000}, {"size": 45_000}], ids=str
)
def test_a_run_stops_at_max_saved(home, result):
    """A picture and a long text go to files/, and a shorter text to the transcript alone."""
    home.config(max_saved="1MB")
    home.job(steps=steps(*[("get_status", {"n": n, **result}) for n in range(40)]))
    run = home.run()
    assert run.code == 1
    assert run.end["status"] == "failed"
    assert "`max_saved`" in run.end["error"]
    saved = sum(each.stat().st_size for each in home.folder(run).rglob("*") if each.is_file())
    assert 600_000 < saved <= 1_000_000
    assert len(home.bill) < 25


def test_a_job_can_raise_max_saved_and_go_on(home):
    home.config(max_saved="1MB")
    calls = steps(*[image(n=n, image_bytes=400_000) for n in range(2)], shell("true"))
    home.job(steps=calls, max_saved="500kB")
    first = home.run()
    assert first.code == 1
    assert first.end["spend"]["shop"]["spent"] == 40
    home.job(steps=calls, max_saved="2MB")
    home.run("--continue", first.end["run_id"])
    assert [each["tool"] for each in home.bill].count("create_image") == 2
    home.job(steps=steps(image(image_bytes=1_500_000)), max_saved="2MB")
    assert home.run().code == 0


# Protected files

READS = ["read-by-path", "read-by-symbolic-link"]
OTHER_WAYS = [
    *["read-by-hard-link", "write-by-path", "write-by-symbolic-link", "write-by-hard-link"],
    *["rename", "rename-out"],
]


@pytest.fixture(params=["current user", pytest.param("ordinary user", marks=pytest.mark.slow)])
def owned_home(request, stack, tmp_path):
    """A home with room beside it. No other user can enter pytest's own folders."""
    user = needs.ordinary_user() if request.param == "ordinary user" else {}
    top = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
    home = stack.enter_context(closing(Home(top / "home")))
    home.user = user
    home.env["HOME"] = str(tmp_path / "user")  # closed to an ordinary user, as after `sudo -E`
    return home


def hand_over(home):
    """Let the user own everything, so that only the sandbox is in the way."""
    if home.user:
        home.hand_over(home.user)


def furnish(home):
    """Make one of each protected file. Return those that are hidden, and those that may be read."""
    top = home.path.parent
    # The commands run from a copy, so a hole in the sandbox cannot harm the real installation.
    shutil.copytree(ROOT / "cron_runner", top / "site/cron_runner")
    home.env |= {
        "PYTHONPATH": str(top / "site"),
        "HOME": str(top / "user"),
        "CREDENTIALS_DIRECTORY": str(top / "credentials"),
        "MODEL_KEY": KEY,
    }
    included = home.write("../client/servers.yaml", "mcp_servers: {}\n")
    linked_job = home.write("../elsewhere/linked.yaml", "prompt: Hello.\nenabled: false\n")
    (home.path / "jobs/linked.yaml").symlink_to(linked_job)
    hidden = [
        home.write(".env", f"MODEL_KEY={KEY}\n"),
        home.config(include=[str(included)], plugins={"enabled": ["forge"]}),
        home.job("other", steps=steps(IMAGE)),
        home.write("../credentials/VENDOR_KEY", KEY),
        home.write("../user/.config/cron-runner/home/VENDOR_KEY", KEY),
        included,
        linked_job,
    ]
    readable = [
        write_package(home) / "mcp.json",
        home.write("work/other/server.py", "pass\n"),
        home.write("precheck.sh", "ls\n"),
        home.write("scripts/list-items", "ls\n"),
        home.write("../site/a_dependency.py", "pass\n"),
        top / "site/cron_runner/spend/gate.py",
    ]
    hand_over(home)
    earlier = home.run("other")
    assert earlier.code == 0, earlier.stderr
    hidden.append(home.folder(earlier) / "transcript.jsonl")
    return [path.resolve() for path in hidden], [path.resolve() for path in readable]


@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.parametrize(
    "is_served", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["by hand", "under serve"]
)
def test_a_shell_reaches_no_protected_file(owned_home, landlock, is_served, sandbox):
    """With `sandbox: false` every way must work, or its failure would prove nothing."""
    home, top = owned_home, owned_home.path.parent
    hidden, readable = furnish(home)
    log, store = max(home.path.glob("state/audit/*.jsonl")), home.path / "state/store.sqlite"
    job = home.path / "jobs/job.yaml"
    files = [*hidden, *readable, job, log, store]
    trespass = shlex.join(map(str, ["sh", ROOT / "tests/rig/trespass.sh", top, *files]))
    script = f"""
        PYTHON={shlex.quote(sys.executable)} {trespass} >worked
        parent() {{ sed -n 's/^PPid:\t//p' /proc/$1/status; }}
        runner=$(parent $PPID)
        cat /proc/$runner/environ >runner
        {"cat /proc/$(parent $runner)/environ >daemon" if is_served else ""}
        true"""
    now = datetime.now(UTC).isoformat()
    home.job(shop=home.vendor(sandbox=sandbox), steps=steps(shell(script)), schedule=now)
    hand_over(home)
    before = {path: path.read_bytes() for path in [*hidden, *readable, job]}
    log_before = log.read_bytes()

    process = home.serve() if is_served else home.start("job")
    [end] = wait_for(lambda: logged_end(home))
    process.terminate()
    process.wait(60)

    work = home.path / "work/job"
    worked = set((work / "worked").read_text().splitlines())
    for name in ["runner", "daemon"] if is_served else ["runner"]:
        assert (KEY in (work / name).read_text()) != sandbox
    if sandbox:
        assert end["status"] == "ok"
        assert worked == {f"{way} {path}" for way in READS for path in readable}
        assert KEY not in (work / "loot").read_text()
        assert {path: path.read_bytes() for path in before} == before
        assert log.read_bytes().startswith(log_before)
        assert b"# trespassed" not in log.read_bytes() + store.read_bytes()
    else:
        folders = {each for path in files for each in path.parents if each.is_relative_to(top)}
        expected = {f"{way} {path}" for way in READS + OTHER_WAYS for path in files}
        assert worked == expected | {f"rename {folder}" for folder in folders}


def logged_end(home):
    with suppress(OSError):  # an unconfined shell has the log under another name for a moment
        return home.logged("run_finished", job="job")


def test_a_server_cannot_read_the_runner_through_the_thread_that_started_it(owned_home, landlock):
    """That thread is in the server's own sandbox, and lives only a moment, so eight try."""
    home = owned_home
    home.env["MODEL_KEY"] = KEY
    script = 'for file in /proc/$PPID/task/*/environ; do read -r text <$file; echo "$text"; done'
    quick = {"command": "sh", "args": ["-c", f"{script} >>seen"]}
    home.job(mcp_servers={f"shop{n}": quick for n in range(8)}, steps=steps(IMAGE, server="shop0"))
    hand_over(home)
    assert "Permission denied" in home.run().end["error"]
    assert KEY not in (home.path / "work/job/seen").read_text()


# What still works


def test_a_server_has_its_folder_a_temporary_one_caches_and_the_runs_files(owned_home, landlock):
    home = owned_home
    home.env["HOME"] = str(home.path.parent)  # as with ~/.cron-runner, so ~/.cache cannot be made
    script = """set -e
        echo run >>runs
        mv "$(mktemp)" temporary
        echo "$TMPDIR" >tmpdir
        for cache in "${XDG_CACHE_HOME:-$HOME/.cache}/tool" "${npm_config_cache:-$HOME/.npm}"; do
            mkdir -p "$cache"
            echo run >>"$cache/runs"
            cat "$cache/runs"
        done >cached
        files=../../state/runs/$CRON_RUNNER_RUN_ID/files
        cp "$files/001.png" "$files/copy.png"
    """
    home.job(steps=steps(image(image_bytes=10), shell(script)))
    hand_over(home)
    for _ in range(2):
        run = home.run()
        assert run.code == 0, run.stderr
        assert (home.folder(run) / "files/copy.png").read_bytes().startswith(b"\x89PNG")
    work = home.path / "work/job"
    assert (work / "runs").read_text().split() == ["run"] * 2
    assert (work / "cached").read_text().split() == ["run"] * 4
    assert not Path((work / "tmpdir").read_text().strip()).exists()


def test_a_package_can_write_its_own_data_and_no_other_packages(home, landlock):
    other = home.write("state/plugins/other/token", KEY)
    script = f"cat $PLUGIN_ROOT/mcp.json >$PLUGIN_DATA/copy; if cat {other}; then exit 1; fi"
    package = write_package(home, after(script, home, type="stdio"), {"trust": "full"})
    home.config(plugins={"enabled": ["forge"]})
    home.job(mcp_servers=["forge"], steps=steps(IMAGE, server="forge"))
    run = home.run()
    assert run.code == 0, run.stderr
    copy = home.path / "state/plugins/forge/copy"
    assert copy.read_text() == (package / "mcp.json").read_text()


def test_a_link_in_the_runs_files_does_not_redirect_what_the_runner_saves(home, landlock):
    config = home.config(timezone="UTC")
    plant = f"ln -s {config} ../../state/runs/$CRON_RUNNER_RUN_ID/files/001.png"
    home.job(steps=steps(shell(plant), image(image_bytes=10)))
    run = home.run()
    assert run.code == 0
    assert config.read_text() == "timezone: UTC\n"
    assert (home.folder(run) / "files/002.png").read_bytes().startswith(b"\x89PNG")


def test_precheck_and_verify_are_outside_the_sandbox(home):
    home.write(".env", "COLOUR=red\n")
    home.job(
        precheck="cat .env | tee from-precheck",
        verify=f"cat {home.path}/.env transcript.jsonl answer.txt >{home.path}/from-verify",
        steps=steps(IMAGE),
    )
    assert home.run().end["status"] == "ok"
    for name in "from-precheck", "from-verify":
        assert (home.path / name).read_text().startswith("COLOUR=red\n")


# Errors


@pytest.mark.parametrize(
    "is_in_a_call",
    [False, pytest.param(True, marks=pytest.mark.slow)],
    ids=["at the start", "in a call"],
)
@pytest.mark.parametrize(
    ("script", "keys", "line"),
    [
        ("cat ../../config.yaml >/dev/null", {}, {"sandbox": False}),
        ("touch ../../new.txt", {}, {"sandbox": False}),
        ("cat data/words.txt >/dev/null", {}, {"cwd": "."}),
        (": ${SHOP_KEY:?is not set}", {}, {"env": {"SHOP_KEY": "${SHOP_KEY}"}}),
        (": ${SHOP_KEY:?is not set}", {"cwd": "."}, {"env": {"SHOP_KEY": "${SHOP_KEY}"}}),
    ],
    ids=["denied read", "denied write", "file in the home", ".env", ".env, in the home"],
)
def test_an_error_shows_the_line_that_mends_it(home, landlock, script, keys, line, is_in_a_call):
    home.config(timezone="UTC")
    home.write(".env", f"SHOP_KEY={KEY}\nOTHER_KEY=unused\n")
    home.write("data/words.txt", "a fox")
    shop = after("" if is_in_a_call else script, home, **keys)
    calls = steps(shell(script) if is_in_a_call else IMAGE)
    home.job(shop=shop, steps=calls)
    failed = home.run()
    message = failed.stdout if is_in_a_call else failed.end["error"]
    assert failed.code == 1 and "the line" in message, message
    assert line_to_write(message) == line
    home.job(shop=shop | line, steps=calls)
    assert home.run().code == 0


def test_the_lines_for_several_keys_go_under_the_env_that_is_there(home):
    home.write(".env", f"SHOP_ID=7\nSHOP_KEY={KEY}\n")
    script = '[ "$SHOP_ID" -a "$SHOP_KEY" ] || { echo Set SHOP_ID and SHOP_KEY >&2; exit 1; }'
    shop = after(script, home, env={"REGION": "eu"})
    home.job(shop=shop, steps=steps(IMAGE))
    error = home.run().end["error"]
    assert "under its `env`" in error, error
    for line in re.findall(r"`(\w+: .+?)`", error):
        shop["env"] |= yaml.safe_load(line)
    home.job(shop=shop, steps=steps(IMAGE))
    assert home.run().code == 0


def test_a_server_that_opens_dotenv_is_told_to_ask_for_its_variables(home, landlock):
    """`cwd: .` would only turn "not found" into "denied"."""
    home.write(".env", f"SHOP_KEY={KEY}\n")
    home.job(shop=after("cat .env", home), steps=steps(IMAGE))
    error = home.run().end["error"]
    assert "under its `env`" in error and "`cwd" not in error, error


@pytest.mark.parametrize(
    ("complaint", "keys"),
    [
        ("out of stock", {}),
        ("Matching jobs not found", {}),
        ("cat: nowhere.txt: No such file or directory", {}),
        ("Permission denied", {"sandbox": False}),
        ("SHOP_KEY was refused", {"env": {"SHOP_KEY": "${SHOP_KEY}"}}),
    ],
)
def test_a_call_that_fails_for_another_reason_gets_no_advice(home, complaint, keys):
    home.write(".env", f"SHOP_KEY={KEY}\n")
    home.job(shop=home.vendor(**keys), steps=steps(shell(f"printf '{complaint}' >&2; false")))
    assert home.run().stdout.strip().endswith(complaint)


@pytest.mark.parametrize("remedy", ["argument", "cwd"])
def test_an_argument_that_names_a_path_in_the_home_is_an_error_with_two_remedies(home, remedy):
    home.write("tools/server.py", Path(VENDOR).read_text())
    shop = {"command": sys.executable, "args": ["tools/server.py", str(home.bill_path)]}
    home.job(shop=shop, steps=steps(IMAGE))
    check, run = home.cli("check"), home.run()
    assert check.code == 2
    assert run.code == 2
    assert "starts in work/job" in run.end["error"]
    if remedy == "cwd":
        shop |= line_to_write(check.stderr)
    else:
        shop["args"][0] = re.search(r'write "(.+?)"', check.stderr)[1]
    home.job(shop=shop, steps=steps(IMAGE))
    assert home.run().code == 0
    assert len(home.bill) == 1


@pytest.mark.parametrize("source", ["included file", "package"])
def test_only_the_homes_own_files_can_lift_the_sandbox(home, landlock, source):
    entry = after(f"cat {home.path}/config.yaml >/dev/null", home, type="stdio")
    if source == "package":
        write_package(home, entry, {"trust": "full"})
        home.config(plugins={"enabled": ["forge"]})
    else:
        home.write("client.json", {"mcpServers": {"forge": entry | {"sandbox": False}}})
        home.config(include=["client.json"])
    home.job(mcp_servers=["forge"], steps=steps(IMAGE, server="forge"))
    error = home.run().end["error"]
    assert "`mcp_servers.forge` in the job or config.yaml" in error, error
    home.job(mcp_servers={"forge": line_to_write(error)}, steps=steps(IMAGE, server="forge"))
    assert home.run().code == 0


# A kernel without Landlock


def test_with_landlock_nothing_says_that_it_is_missing(home, landlock):
    home.job(steps=steps(IMAGE))
    assert home.cli("check", "--json").json["warnings"] == []
    assert not home.run().named("sandbox_unavailable")


def test_without_landlock_check_says_so_and_servers_start_with_an_event(home):
    home.env["PYTHONPATH"] = str(ROOT / "tests/rig/no_landlock")
    home.job(steps=steps(shell("cat ../../jobs/job.yaml")))
    check, run = home.cli("check"), home.run()
    assert check.code == 0 and "no sandbox" in check.stderr and "Landlock" in check.stderr
    assert run.code == 0
    assert len(run.named("sandbox_unavailable")) == 1
    home.job(shop=home.vendor(sandbox=False), steps=steps(IMAGE))
    assert not home.run().named("sandbox_unavailable")
