"""The docs' examples run, and the reference is complete."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from cron_runner.cli import root, run_job
from cron_runner.config.home import ConfigEntry
from cron_runner.config.schema.jobs import JobEntry
from cron_runner.config.schema.model import ModelEntry
from cron_runner.config.schema.servers import ServerEntry
from tests.rig.home import ROOT, SCRIPTS
from tests.rig.needs import need, program
from tests.rig.packages import write_package

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
JOURNAL_REMOTE = Path("/usr/lib/systemd/systemd-journal-remote")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "yaml")], ids=lambda page: page.name
)
def test_a_pages_files_pass_check(home, page):
    write_package(home)
    home.write("customers.csv", "id,name\n1,Acme\n")
    home.write("desktop.json", json.dumps({"mcpServers": {"notes": {"command": "notes"}}}))
    for text in blocks(page, "yaml"):
        home.write(re.match(r"# (\S+\.yaml)\n", text)[1], text)
    for name in "ANTHROPIC_API_KEY", *re.findall(r"\$\{([A-Z_]+)\}", page.read_text()):
        home.env[name] = "a-value"
    assert home.cli("check", "--json").json["errors"] == []


def test_the_example_jobs_pass_check_and_are_bounded(home):
    home.cli("init", home.path, "--examples")
    assert {*os.listdir(home.path / "jobs")} == {*os.listdir(ROOT / "jobs")}
    home.write("wanted.txt", "a fox")
    home.config(model="anthropic/claude-haiku-4-5")
    home.env |= dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY"], "a-value")
    report = home.cli("check", "--json").json
    assert (report["errors"], len(report["worst_cases"])) == ([], 15)
    assert all(case["per_run"] for case in report["worst_cases"])
    running = [job["job"] for job in home.cli("list", "--json").json if job["state"] == "scheduled"]
    assert running == ["demo"]


def test_the_readme_shows_the_demos_real_output(home):
    def steady(text):
        return re.sub(r"[0-9a-f]{16}|after [\d.]+s|saved to \S+/state", "", text)

    home.cli("init", home.path)
    process = home.start("demo", "--log-format=console", stderr=subprocess.STDOUT)
    assert steady(home.finish(process).stdout) == steady(blocks(PAGES[0], "text")[0])


@pytest.mark.slow
def test_the_auditing_recipes_run_on_real_logs_and_a_real_journal(home):
    program("jq"), need(JOURNAL_REMOTE.exists(), JOURNAL_REMOTE.name)
    home.cli("init", home.path)
    lines = ["Starting cron-runner job demo...", *home.run("demo").stderr.splitlines()]
    fields = f"_BOOT_ID={'1' * 32}\n_SYSTEMD_UNIT=cron-runner-demo.service"
    export = "".join(
        f"__REALTIME_TIMESTAMP={time.time_ns() // 1000}\n__MONOTONIC_TIMESTAMP={n}\n{fields}\nMESSAGE={line}\n\n"
        for n, line in enumerate(lines, start=1)
    )
    journal = home.path / "demo.journal"
    subprocess.run([JOURNAL_REMOTE, "-o", journal, "-"], input=export.encode(), check=True)
    setup = f'set -eo pipefail; PATH={SCRIPTS}:$PATH; journalctl() {{ command journalctl --file {journal} "$@"; }}\n'
    printed = [
        subprocess.check_output(
            ["bash", "-c", setup + recipe], env=home.env, cwd=home.path, text=True
        )
        for recipe in blocks(ROOT / "docs/auditing.md", "sh")
    ]
    assert printed[0].count("Total: 100 credits on renders (no USD rate)") == 2
    assert "To go on" in printed[1]
    assert printed[2] == "demo create_image: 100 of 100\n"
    assert json.loads(printed[3]) == {"renders (credits)": 100}
    assert json.loads(printed[4]) == {"job": "demo", "status": "refused", "error": None}


def test_every_command_option_key_and_event_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    commands = [run_job.command, *root.command.commands.values()]
    names = [f"cron-runner {name}" for name in root.command.commands]
    names += [
        each.opts[0]
        for command in commands
        for each in command.params
        if each.opts[0].startswith("--")
    ]
    names += [
        f"`{key}`"
        for kind in (JobEntry, ConfigEntry, ServerEntry, ModelEntry)
        for key in kind.model_fields
    ]
    events = json.loads((ROOT / "docs/events.schema.json").read_text())["properties"]["event"][
        "enum"
    ]
    assert [
        name
        for name in [
            *names,
            *(f"| `{event}` |" for event in events),
        ]
        if name not in text + "--version"
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        path = page.parent / target
        assert path.exists()
        assert not anchor or re.search(rf"(?im)^#+ {anchor.replace('-', ' ')}$", path.read_text())
