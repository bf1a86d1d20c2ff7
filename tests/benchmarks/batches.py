"""A batch's time and memory, as its list grows."""

from functools import partial

from tests.benchmarks.measure import in_turns, measure
from tests.benchmarks.runs import billed
from tests.rig.home import SCRIPTS, image, steps


def write_job(home, items, **keys):
    home.write("wanted.txt", "".join(f"a fox, in pose number {n}\n" for n in range(items)))
    home.job(
        shop=home.vendor(spend_limit=10**9),
        for_each={"file": "wanted.txt"},
        steps=steps(image(prompt="{{ item }}")),
        budgets=[{"server": "shop", "limit": 100, "per": "item"}],
        **keys,
    )


def benchmark(new_home, score):
    runners = {}
    for name, items in ("few", 1000), ("many", 10_000):
        write_job(home := new_home(), items)
        runners[name] = partial(billed, home, items, SCRIPTS / "run-job", "job")
    few, many = in_turns(3, **runners).values()
    figures = f"{many.seconds:.1f} s, {few.seconds:.2f} s"
    score.note("10,000 items, against 1,000", figures, many.seconds / few.seconds, at_most=12)
    figures = f"{many.mib:.0f} MiB, {few.mib:.0f} MiB"
    score.note("The same: peak memory", figures, many.mib / few.mib, at_most=1.15)

    write_job(home := new_home(), 100_000, once=True)
    measure(home, SCRIPTS / "run-job", "job")

    def one_more():
        with (home.path / "wanted.txt").open("a") as wanted:
            print(f"item {wanted.tell()}", file=wanted)
        return billed(home, 1, SCRIPTS / "run-job", "job")

    [cost] = in_turns(5, run=one_more).values()
    what = "A whole run that finds one new item behind 100,000 finished ones"
    score.note(what, "", cost.seconds, at_most=1, unit=" s")
