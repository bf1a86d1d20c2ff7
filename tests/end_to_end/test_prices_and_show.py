"""The commands that explain a bill: `prices` and `show`."""

import json
import re

import yaml

from tests.rig.home import IMAGE, image, steps


def tool(name, description=""):
    return {"name": name, "description": description, "inputSchema": {"type": "object"}}


def test_prices_gives_what_descriptions_results_and_the_balance_say(home):
    tools = [
        tool("create_image", "Draws. Costs 20 credits a picture.\u2028evil: 1\nIt is quick."),
        *map(tool, ["crawl", "animate", "odd: name\n#", "check_balance"]),
    ]
    rule = {"credits": [1, 2], "times": {"argument": "limit", "default": 3}, "reported": "used"}
    rule["plus"] = [{"argument": "hd", "credits": 4}]
    rule["by"] = {"argument": "size", "values": {"big": 2}}
    balance = {"tool": "check_balance", "field": "balance"}
    shop = home.vendor("--tools", json.dumps(tools), tool_costs={"crawl": rule}, balance=balance)
    crawl = "crawl", {"result": {"content": [], "structuredContent": {"used": 9}}}
    calls = [("animate", {"true_cost": 7}), ("animate", {"true_cost": 12}), crawl]
    home.job(shop=shop, steps=steps(*calls))
    assert home.run().code == 0
    received = len(home.bill)
    printed = home.cli("prices", "job").stdout
    assert len(home.bill) == received
    assert "# Its description: Costs 20 credits a picture.\n      create_image:\n" in printed
    assert (
        "# The balance fell by 7 to 12 credits a call, over 2 calls.\n      animate: 12" in printed
    )
    assert "# Its results reported 9 credits a call, over 1 call." in printed
    costs = yaml.safe_load(printed)["mcp_servers"]["shop"]["tool_costs"]
    assert list(costs) == [each["name"] for each in tools]

    before = home.run("job", "--dry-run", "--json").json["tools"][1]
    home.job(shop=shop | {"tool_costs": costs}, steps=steps(*calls))
    assert home.cli("check").code == 2  # until the empty ones are filled in
    home.job(shop=shop | {"tool_costs": {k: v or 0 for k, v in costs.items()}}, steps=steps(*calls))
    assert home.run("job", "--dry-run", "--json").json["tools"][1] == before


def test_show_gives_tokens_sizes_and_the_jobs_usual(home, scripted):
    budgets = [{"server": "shop", "limit": 500, "per": "day"}]
    home.job(model=scripted([IMAGE], "Done.").entry(), budgets=budgets)
    home.run(), home.run()
    model = scripted([image(size=12_345), image(image_bytes=996), image(size=1)], "Done.")
    home.job(model=model.entry(), budgets=budgets)
    end = home.run().end
    shown = home.cli("show", end["run_id"], "--json").json
    assert [call["result_size"] for call in shown["calls"]] == [None, 12_345, 1000, 1, None]
    assert shown["calls"][0]["input_tokens"] == len(model.received[0].body) // 4
    text = home.cli("show", end["run_id"]).stdout
    assert re.search(r"Tokens in +Tokens out +Result size", text)
    assert "shop: 60 credits, usually 20 (3.0×)" in text
    assert [(each["spent"], each["spend_limit"]) for each in end["budgets"]] == [(100, 500)]
