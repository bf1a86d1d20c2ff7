"""A list that is longer than one run's limit, worked through while its runs are killed."""

import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from subprocess import DEVNULL

from tests.rig.home import Home, image, steps
from tests.rig.model import ScriptedModel

SIDES = "front", "back"


class Forgetful(ScriptedModel):
    """Asks for both calls after every prompt, whatever it is told, so only the runner can help."""

    keeps_requests = False

    def script_for(self, body):
        messages = body["messages"]
        item = messages[1]["content"].partition("<")[2].partition(">")[0]
        if messages[-1]["role"] == "tool":
            return ["Done."]
        return [[image(prompt=f"{item} {side}") for side in SIDES]]


def backlog_soak(seed, postgres, hosts, items=200, limit_for=40):
    """Return what was done, and what was breached: once with steps, and once with a model."""
    counts, found, chance = Counter(), Counter(), random.Random(seed)
    for has_model in False, True:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            homes = [stack.enter_context(closing(Home(folder / f"{n}"))) for n in range(hosts)]
            task = {"steps": steps(*[image(prompt=f"{{{{ item }}}} {side}") for side in SIDES])}
            if has_model:
                model = stack.enter_context(Forgetful([]))
                task = {"prompt": "Paint <{{ item }}>.", "model": model.entry()}
            store = {"store": postgres.new_database()} if postgres else {}
            shop = homes[0].vendor(spend_limit=20 * len(SIDES) * limit_for)
            for home in homes:
                home.config(**store)
                home.write("wanted.txt", "".join(f"item{n}\n" for n in range(items)))
                home.job(shop=shop, for_each={"file": "wanted.txt", "once": True}, **task)
            counts.update(_play(homes, chance, most_calls=len(SIDES) * limit_for))
            found.update(broken := _breaches(homes, counts, len(SIDES) * limit_for))
            if any(broken.values()):
                print(f"A batch broke {+Counter(broken)}; see {folder.rename(f'{folder}-kept')}")
    return counts, found


def _play(homes, chance, most_calls):
    """Wake every host at once, and kill most runs a moment after some call, until all is done."""
    counts, bill = Counter(), homes[0].bill_path
    for _ in range(400):
        target = bill.read_text().count("\n") + chance.randint(0, most_calls * 5 // 4)
        target -= chance.choice([0, most_calls * 3 // 4])
        processes = [home.start("job", stderr=DEVNULL, stdout=DEVNULL) for home in homes]
        while (live := [each for each in processes if each.poll() is None]) and (
            bill.read_text().count("\n") < max(target, 1) or chance.random() < 0.5
        ):
            time.sleep(chance.uniform(0, 0.003))
        for process in live:
            process.kill()
        codes = [process.wait() for process in processes]
        counts["batch runs killed"] += codes.count(-9)
        counts["batch runs"] += len(codes)
        if set(codes) == {75}:
            return counts
    raise AssertionError("the list was never finished")


def _breaches(homes, counts, most_calls):
    for home in homes:
        home.cli("recover")
    rows, bill = homes[0].cli("items", "job", "--json").json, homes[0].bill
    bought = Counter(line["arguments"]["prompt"] for line in bill)
    whole = {row["item"] for row in rows if all(f"{row['item']} {s}" in bought for s in SIDES)}
    counts["items bought whole"] += len(whole)
    counts["items with a call of unknown outcome"] += sum(bool(r["unknown_calls"]) for r in rows)
    counts["items set aside"] += sum(row["state"] == "set_aside" for row in rows)
    return {
        "items' calls bought twice": bought.total() - len(bought),
        "items neither bought nor reported": sum(
            row["item"] not in whole and not row["unknown_calls"] for row in rows
        ),
        "batch limits passed": sum(
            calls > most_calls for calls in Counter(line["run_id"] for line in bill).values()
        ),
    }
