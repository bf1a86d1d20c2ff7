"""Made-up logs in the real format, for reports that need more runs than can be run."""

import random
from datetime import timedelta
from decimal import Decimal

import msgspec

from cron_runner.log.events import timestamp

_encode = msgspec.json.Encoder(decimal_format="number").encode

JOBS = {
    "covers": (100, 2, [("renders", "create_image", 20), ("renders", "upscale", 5)], 7),
    "price-watch": (
        60,
        1,
        [
            ("firecrawl", "firecrawl_scrape", 5),
            ("firecrawl", "firecrawl_crawl", 20),
            ("firecrawl", "firecrawl_map", 1),
        ],
        7,
    ),
    "news-scout": (20, 3, [("tavily", "tavily_search", 2), ("tavily", "tavily_extract", 1)], 9),
    "model-batch": (
        200,
        0.6,
        [("meshy", "text_to_3d", 25), ("meshy", "text_to_3d_refine", 15)],
        11,
    ),
}
"""Each with its limit, its runs a day, its calls, and the most calls in a run."""
RATES = {"renders": Decimal("0.01"), "firecrawl": Decimal("0.005"), "tavily": Decimal("0.008")}
"""USD for a credit. meshy has no rate."""


def event_line(event, moment, job, run_id, seq=1, level="info", **fields):
    head = {"v": 1, "event": event, "level": level, "timestamp": timestamp(moment), "job": job}
    return _encode(head | {"run_id": run_id, "seq": seq} | fields)


def adjustment_line(job, run_id, moment, server, cost, charged_at, **fields):
    names = {"server": server, "tool": "adjustment", "call_id": "a1"}
    figures = {"cost": cost, "unit": "credits", "charged_at": timestamp(charged_at)}
    fields = names | figures | {"reason": "price typo", "by": "ada"} | fields
    return event_line("call_settled", moment, job, run_id, **fields)


def grant_line(job, run_id, moment, server, amount):
    figures = {"server": server, "amount": amount, "unit": "credits" if server else "USD"}
    return event_line(
        "budget_granted", moment, job, run_id, **figures, reason="launch week", by="bo"
    )


def run_lines(
    job, run_id, start, calls, limit=None, rates=None, unit="credits", started=None, finished=None
):
    """`calls` are (server, tool, cost), a second apart. One that would cross `limit` is refused.

    With no `rates`, not even an empty map, the events have no `usd`, as in older logs.
    `started` and `finished` are more fields for the first and the last event.
    """
    rates = {} if rates is None else rates | {"model": 1}
    lines, now = [], start
    accounts = {
        server: {
            "spent": 0,
            "spend_limit": 5 if server == "model" else limit,
            "unit": "USD" if server == "model" else unit,
        }
        for server, _, _ in calls
    }

    def log(event, level="info", **fields):
        if "cost" in fields and fields["server"] in rates:
            fields["usd"] = fields["cost"] * rates[fields["server"]]
        lines.append(event_line(event, now, job, run_id, len(lines) + 1, level, **fields))

    log(
        "run_started",
        trigger="timer",
        model=None,
        limits={
            name: {"spend_limit": each["spend_limit"], "unit": each["unit"]}
            for name, each in accounts.items()
        },
        **started or {},
    )
    refusals = 0
    for number, (server, tool, cost) in enumerate(calls):
        names, account = {"server": server, "tool": tool, "call_id": f"c{number}"}, accounts[server]
        if account["spend_limit"] and account["spent"] + cost > account["spend_limit"]:
            log(
                "call_refused",
                "warning",
                **names,
                reason="spend_limit",
                cost=cost,
                **account,
                message="Do not retry.",
            )
            refusals += 1
            continue
        hold = cost + Decimal("0.12") if server == "model" else cost
        log("call_charged", **names, cost=hold, **account | {"spent": account["spent"] + hold})
        account["spent"] += cost
        charged_at, now = timestamp(now), now + timedelta(seconds=1)
        if server == "model":
            log(
                "call_settled",
                **names,
                cost=cost - hold,
                reported=cost,
                unit="USD",
                charged_at=charged_at,
            )
        log("call_finished", **names, outcome="ok", duration_ms=1000, charged_at=charged_at)
    status = "refused" if refusals else "ok"
    spent = {server: account["spent"] for server, account in accounts.items() if account["spent"]}
    total = {
        "usd": sum(spent[server] * rates.get(server, 0) for server in spent),
        "unconverted": [server for server in spent if server not in rates],
    }
    end = {"status": status, "spend": accounts, "refusals": refusals, "error": None}
    end |= {"duration_ms": 1000 * len(calls)} | (total if rates else {})
    log("run_finished", **end | (finished or {}))
    return lines


def standing(budget, spent, resets_at):
    """A budget's figures in an event. `budget` is its description: `5 USD per day for all jobs`."""
    limit, unit, *_ = budget.split()
    figures = {"spent": Decimal(spent), "spend_limit": Decimal(limit), "unit": unit}
    return {"budget": budget, **figures, "resets_at": resets_at and resets_at.isoformat()}


def write_days(home, lines):
    """Gives the home a state whose log has each line in the file of its day."""
    home.config(state_dir="made-up")
    folder = home.path / "made-up/audit"
    folder.mkdir(parents=True, exist_ok=True)
    for line in lines:
        day = msgspec.json.decode(line)["timestamp"][:10]
        with (folder / f"{day}.jsonl").open("ab") as file:
            file.write(line + b"\n")


LONG_NAME = "quarterly_competitor_price_and_availability_watch_for_emea_all"


def many_jobs(first_day, jobs=40, days=20):
    """Each job spends alike every day, and the higher its number the more.

    But job00, the smallest, makes 30 calls to `crawl` on the twelfth day. job01 has `LONG_NAME`
    in its place, and is refused six calls a day.
    """
    chance, lines = random.Random(2), []
    for day in range(days):
        for number in range(jobs):
            job, limit = f"job{number:02}", 1000
            calls = [("firecrawl", "scrape", 4 * (number + 1) + chance.randrange(2))]
            if (number, day) == (0, 11):
                calls += [("firecrawl", "crawl", 2)] * 30
            if number == 1:
                job, limit = LONG_NAME, 10
                calls += [("firecrawl", f"{LONG_NAME}_{n}", 20) for n in range(6)]
            start = first_day + timedelta(day, minutes=number)
            lines += run_lines(job, f"{chance.getrandbits(64):016x}", start, calls, limit, RATES)
    return lines


def month_of_runs(folder, first_day, days, scale=1):
    """Returns the number of events."""
    chance, events = random.Random(1), 0
    folder.mkdir(parents=True, exist_ok=True)
    for day in (first_day.replace(hour=0, minute=0) + timedelta(number) for number in range(days)):
        lines = []
        for job, (limit, rate, tools, most) in JOBS.items():
            for _ in range(int(rate * scale + chance.random())):
                model = (
                    "claude-haiku-4-5"
                    if job in ("news-scout", "price-watch")
                    else "claude-sonnet-4-5"
                )
                calls = []
                for turn in range(chance.randint(2, most)):
                    tokens = (
                        chance.randint(2000, 6000) * (turn + 1) * (1 if "haiku" in model else 3)
                    )
                    calls += [
                        ("model", model, Decimal(tokens).scaleb(-6)),
                        chance.choice([tools[0], *tools]),
                    ]
                start = day + timedelta(minutes=chance.randrange(1400))
                run_id = f"{chance.getrandbits(64):016x}"
                lines += run_lines(job, run_id, start, calls, limit, RATES)
        (folder / f"{day:%F}.jsonl").write_bytes(b"\n".join(lines) + b"\n")
        events += len(lines)
    return events
