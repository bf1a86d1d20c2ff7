"""A real Prometheus, and its promtool, on our metrics and alert rules."""

import json
import os
import subprocess
import time
from datetime import UTC, datetime

import pytest

from tests.rig.home import IMAGE, ROOT, free_port, is_listening, steps, wait_for
from tests.rig.metrics import get, listening_daemon
from tests.rig.needs import program

pytestmark = pytest.mark.slow

RULES = ROOT / "deploy/prometheus/alerts.yml"


def promtool(*arguments, input=None):
    done = subprocess.run(
        [program("promtool"), *arguments], input=input, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_are_valid_and_pass_their_tests():
    promtool("check", "rules", RULES)
    promtool("test", "rules", RULES.with_name("alerts.test.yml"))


def test_prometheus_scrapes_a_daemon_and_its_rules_see_the_trouble(home, tmp_path):
    def ask(path):
        status, text = get(port, f"/api/v1/{path}")
        return json.loads(text)["data"] if status == 200 else {}

    def alerts():
        found = (each["labels"] for each in ask("alerts").get("alerts", []))
        return {(labels["alertname"], labels.get("job_name")) for labels in found}

    prometheus, port = program("prometheus"), free_port()
    budgets = [{"server": "shop", "limit": 110, "per": "month"}]
    home.job(
        "spender",
        steps=steps(*[IMAGE] * 6),
        schedule=datetime.now(UTC).isoformat(),
        budgets=budgets,
    )
    home.job("yearly", steps=steps(IMAGE), schedule="0 0 29 2 *")
    # It has been owed for a minute, which is past its timeout, and it never succeeds.
    slot = datetime.fromtimestamp(time.time() - 60, UTC).isoformat()
    home.job("failing", steps=steps(("no_such_tool", {})), schedule=slot, timeout=30)
    home.write("jobs/bad.yaml", "prompt: [")
    _, target = listening_daemon(home)
    wait_for(lambda: len(home.logged("run_finished")) == 3)
    promtool("check", "metrics", input=get(target, "/metrics")[1])

    settings = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES)],
        "scrape_configs": [
            {"job_name": "cron-runner", "static_configs": [{"targets": [f"127.0.0.1:{target}"]}]}
        ],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(settings))
    home.spawn(
        prometheus,
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address=127.0.0.1:{port}",
        env={"HOME": os.fspath(tmp_path)},
    )
    expected = {
        ("CronRunnerBudgetNearlySpent", "spender"),
        ("CronRunnerJobHasNotSucceeded", "failing"),
        ("CronRunnerJobFileIsBroken", "bad"),
    }
    wait_for(lambda: is_listening(port) and alerts() == expected, seconds=90)
    [spend] = ask("query?query=cron_runner_spend")["result"]
    assert float(spend["value"][1]) == 20 * len(home.bill) == 100
