"""The audit beside jq, and the commands that must stay quick as logs and jobs pile up."""

import os
import shutil
from datetime import UTC, datetime, timedelta
from functools import partial

from tests.benchmarks.measure import in_turns, measure
from tests.rig.home import IMAGE, SCRIPTS, steps
from tests.rig.logs import month_of_runs

JQ_TOTAL = 'reduce (inputs | select(.event == "call_charged" or .event == "call_settled")) as $e ({}; .[$e.job + " " + $e.server] += $e.cost)'


def a_year_of_logs(home, score):
    folder, cli = home.path / "state/audit", partial(measure, home, SCRIPTS / "cron-runner")
    events = month_of_runs(folder, datetime.now(UTC) - timedelta(364), days=365, scale=15.5)
    one_file, ten_times = home.path / "all.jsonl", home.path / "ten.jsonl"
    with one_file.open("wb") as once, ten_times.open("wb") as tenfold:
        for day in sorted(folder.iterdir()):
            once.write(text := day.read_bytes())
            tenfold.writelines(
                text.replace(b'"run_id":"', b'"run_id":"%d' % copy) for copy in range(10)
            )
    jq = partial(measure, home, shutil.which("jq"), "-n", JQ_TOTAL, one_file)
    os.sync()  # or writing these out would compete with reading them
    audits = {"audit": partial(cli, "audit", one_file), "large": partial(cli, "audit", ten_times)}
    costs = in_turns(3, **audits, jq=jq)
    audit, large = costs["audit"], costs["large"]
    ten_times.unlink()
    score.note(
        f"`audit` of {events:,} events",
        f"{audit.seconds:.2f} s, jq {costs['jq'].seconds:.2f} s",
        costs["jq"].seconds / audit.seconds,
        at_least=3,
    )
    score.note("The same: peak memory", "", audit.mib, at_most=150, unit=" MiB")
    score.note(
        "Ten times the events",
        f"{large.seconds:.1f} s, {large.mib:.0f} MiB",
        large.seconds / audit.seconds,
        at_most=12,
    )
    home.job(steps=steps(IMAGE))
    newest = home.cli("runs", "--json").json[0]["run_id"]
    audits = "--since 1d", "--by run --json", "--by month,tag:team", "--format html"
    for command in "runs", "list", f"show {newest}", *(f"audit {flags}" for flags in audits):
        seconds = in_turns(3, it=partial(cli, *command.split()))["it"].seconds
        score.note(
            f"`{command.replace(newest, 'RUN_ID')}`, with that year behind it", f"{seconds:.2f} s"
        )


def many_jobs(new_home, score):
    def checking(count):
        home = new_home()
        home.config(model="ollama/m", mcp_servers={"shop": home.vendor()})
        for number in range(count):
            home.job(
                f"job{number}",
                mcp_servers={"shop": {"spend_limit": number + 1}},
                schedule=f"{number % 60} * * * *",
            )
        return partial(measure, home, SCRIPTS / "cron-runner", "check")

    few, many = in_turns(3, few=checking(100), many=checking(1000)).values()
    score.note(
        "`check` of 1,000 jobs, against 100",
        f"{many.seconds:.2f} s, {few.seconds:.2f} s",
        many.seconds / few.seconds,
        at_most=10,
    )


def benchmark(new_home, score):
    a_year_of_logs(new_home(), score)
    many_jobs(new_home, score)
