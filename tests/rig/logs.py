"""Made-up logs in the real format, for reports that need more runs than can be run."""

import random
from datetime import timedelta
from decimal import Decimal

import msgspec

from cron_runner.events import timestamp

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


def run_lines(job, run_id, start, calls, limit=None):
    """`calls` are (server, tool, cost), a second apart. One that would cross `limit` is refused."""
    lines, now = [], start
    accounts = {
        server: {
            "spent": 0,
            "spend_limit": 5 if server == "model" else limit,
            "unit": "USD" if server == "model" else "credits",
        }
        for server, _, _ in calls
    }

    def log(event, level="info", **fields):
        head = {"v": 1, "event": event, "level": level, "timestamp": timestamp(now), "job": job}
        lines.append(_encode(head | {"run_id": run_id, "seq": len(lines) + 1} | fields))

    log(
        "run_started",
        trigger="timer",
        model=None,
        limits={
            name: {"spend_limit": each["spend_limit"], "unit": each["unit"]}
            for name, each in accounts.items()
        },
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
    log(
        "run_finished",
        status=status,
        spend=accounts,
        refusals=refusals,
        duration_ms=1000 * len(calls),
        error=None,
    )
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
                lines += run_lines(job, f"{chance.getrandbits(64):016x}", start, calls, limit)
        (folder / f"{day:%F}.jsonl").write_bytes(b"\n".join(lines) + b"\n")
        events += len(lines)
    return events
