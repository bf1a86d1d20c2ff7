"""Plays episodes, and holds each to the promises by the servers' own bills."""

import itertools
import json
import tempfile
from collections import Counter, defaultdict
from contextlib import closing, suppress
from pathlib import Path

from tests.chaos.episode import LIMIT, MODEL_LIMIT, PRICES, SECRETS, Episode
from tests.rig.home import Home

BROKEN_GATE = str(Path(__file__).with_name("broken_gate"))


def whole_events(home):
    """Read here without the product's own reader, which is also on trial."""
    events = []
    for log in home.path.glob("state/audit/*"):
        for piece in log.read_text().split('{"v":1,"event"')[1:]:
            with suppress(ValueError):
                # What follows an event may be the first few bytes of a torn one.
                events.append(json.JSONDecoder().raw_decode('{"v":1,"event"' + piece)[0])
    return events


def count_command_agents(episode, events, received):
    counts, jobs = episode.counts, episode.command_jobs
    counts["command agents started"] += len([*episode.home.path.glob("work/*/environment")])
    counts["command agents that left early"] += len([*episode.home.path.glob("work/*/left-early")])
    counts["command agents' calls received"] += sum(job in jobs for job, *_ in received)
    for job, is_streamed in episode.model.billed_requests:
        if job in jobs:
            counts[f"command agents' {'streamed' if is_streamed else 'plain'} requests"] += 1
    for each in events:
        if each["event"] == "call_refused" and each["job"] in jobs:
            kind = "model" if each["server"] == "model" else "tool"
            counts[f"command agents' {kind} refusals"] += 1


def breaches(episode):
    home, events = episode.home, whole_events(episode.home)
    received = [
        (
            each["arguments"]["job"],
            each["arguments"]["server"],
            each["tool"],
            each["arguments"]["n"],
        )
        for each in home.bill
    ]
    charged = Counter(
        (each["job"], each["server"], each["tool"])
        for each in events
        if each["event"] == "call_charged"
    )
    billed, kinds = Counter(), defaultdict(Counter)
    for line, (job, server, tool, _) in zip(home.bill, received, strict=True):
        if line["arguments"].get("status") not in (401, 429):  # turned away, and so not billed
            billed[job, server] += PRICES[tool]
    for event in events:
        kinds[event["run_id"]][event["event"]] += 1
    audited = Counter(
        {(row["job"], row["server"]): row["spent"] for row in home.cli("audit", "--json").json}
    )
    billed_with_model = billed + Counter(
        {(job, "model"): usd for job, usd in episode.model.bills.items()}
    )
    [budget] = home.cli("budgets", "--json").json
    slots = Counter(
        (each["job"], each["slot"]) for each in events if each.get("limits") and "slot" in each
    )
    written = [path.read_bytes() for path in home.path.glob("state/**/*") if path.is_file()]
    written += [path.read_bytes() for path in home.path.glob("work/*/*")]
    written += [text.encode() for text in episode.output]
    episode.counts.update(
        {
            "calls received": len(received),
            "refusals": sum(each["call_refused"] for each in kinds.values()),
        }
    )
    episode.counts.update(
        f"ended {each['status']}" for each in events if each["event"] == "run_finished"
    )
    episode.counts["runs"] += len(kinds)
    count_command_agents(episode, events, received)
    requests = Counter((job, "model", job) for job, _ in episode.model.billed_requests)
    return {
        "limits passed": sum(total > LIMIT for total in billed.values()),
        "model limits passed": sum(usd > MODEL_LIMIT for usd in episode.model.bills.values()),
        "budgets passed": sum(total for (_, server), total in billed.items() if server == "shop")
        > episode.budget,
        "calls received without a charge": (
            Counter(call[:3] for call in received) - charged
        ).total(),
        "model requests billed without a hold": (requests - charged).total(),
        "calls received twice": len(received) - len(set(received)),
        "audit totals below the bill": len(billed_with_model - audited),
        "budgets that differ from the audit": budget["used"]
        != sum(spent for (_, server), spent in audited.items() if server == "shop"),
        "slots run twice": slots.total() - len(slots),
        "processes left": len(home.leftovers()),
        "runs without exactly one ending": sum(
            each["run_finished"] != 1 for each in kinds.values()
        ),
        "secrets written": sum(
            secret.encode() in text for secret in [*SECRETS.values(), "hunter2"] for text in written
        ),
        "tracebacks and internal errors": sum(
            b"Traceback" in text or b"a bug in cron-runner" in text for text in written
        ),
    }


def soak(seed, runs, size, postgres, is_gate_broken=False):
    """Returns what was done, and what was breached. A breach leaves its home behind."""
    counts, found = Counter(), Counter()
    kinds = itertools.cycle(itertools.product([None, postgres], ["run-job", "serve"]))
    for number, (store, way) in enumerate(kinds):
        if counts["runs"] >= runs:
            return counts, found
        with tempfile.TemporaryDirectory() as folder, closing(Home(Path(folder))) as home:
            if is_gate_broken:
                home.env["PYTHONPATH"] = BROKEN_GATE
            episode = Episode(home, f"{seed}.{number}", size, store)
            # Each kind of episode once holds the store for longer than a run will wait for it.
            episode.play(way == "serve", longest_lock=22 if 4 <= number < 8 else 1)
            found.update(broken := breaches(episode))
            counts.update(episode.counts)
            counts[f"runs through {way} on {'PostgreSQL' if store else 'SQLite'}"] += (
                episode.counts["runs"]
            )
            if any(broken.values()) and not is_gate_broken:
                home.write("output.txt", "\n".join(episode.output))
                print(
                    f"Episode {number} broke {+Counter(broken)}; see {Path(folder).rename(f'{folder}-kept')}"
                )
    raise AssertionError("the cycle has no end")
