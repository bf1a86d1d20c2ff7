"""Real servers from npm. Those of vendors talk to a stub on loopback, which keeps the bill."""

import re
import subprocess
import threading

import pytest
import yaml

from tests.rig.home import ROOT, free_port, is_listening, steps, wait_for
from tests.rig.model import ScriptedModel
from tests.rig.needs import npm_server
from tests.rig.packages import EXTRAS, write_package

pytestmark = pytest.mark.slow


def example(home, name, server, program, **keys):
    """An example job, with its server taken from the local install and not through npx."""
    job = yaml.safe_load((ROOT / f"jobs/{name}.yaml").read_text())
    job["mcp_servers"][server] |= {"command": npm_server(program), "args": []}
    if isinstance(job.get("for_each"), list):
        del job["for_each"][1:]
    home.write("jobs/job.yaml", job | {"context_from": "job"} | keys)


@pytest.mark.parametrize("transport", ["stdio", "streamableHttp", "sse"])
def test_the_reference_server_works_under_a_limit(home, transport):
    shop = {"command": npm_server("mcp-server-everything")}
    if transport != "stdio":
        port = free_port()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        home.spawn(shop["command"], transport, env=home.env | {"PORT": str(port)}, **quiet)
        wait_for(lambda: is_listening(port))
        shop = {
            "url": f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}",
            "type": transport,
        }
    calls = [("get-tiny-image", {}), *[("echo", {"message": f"number {n}"}) for n in range(3)]]
    home.job(shop=shop | {"tool_costs": {"echo": 1}, "spend_limit": 2}, steps=steps(*calls))
    run = home.run()
    assert run.code == 3
    assert run.stdout.count("Echo: number") == 2
    assert (home.folder(run) / "files/001.png").read_bytes().startswith(b"\x89PNG")


def test_the_filesystem_server_writes_only_the_files_that_fit(home, tmp_path):
    (notes := tmp_path / "notes").mkdir()
    shop = {"command": npm_server("mcp-server-filesystem"), "args": [str(notes)]}
    writes = [("write_file", {"path": str(notes / f"{n}.txt"), "content": "x"}) for n in range(4)]
    home.job(
        shop=shop | {"tool_costs": {"write_file": 0.1}, "spend_limit": 0.3}, steps=steps(*writes)
    )
    assert home.run().code == 3
    assert len(list(notes.glob("*.txt"))) == 3


@pytest.fixture
def firecrawl(home, web):
    """Charges as Firecrawl's price list says. A scrape of /slow waits for `release`."""

    def respond(request):
        if request.method == "GET":
            return {
                "success": True,
                "status": "completed",
                "creditsUsed": int(request.path.rpartition("/")[2]),
                "data": [],
            }
        body = request.json
        page = 1 + 4 * ("json" in str(body.get("scrapeOptions", body).get("formats")))
        cost = page * body.get("limit", 10000) if request.path.endswith("crawl") else page
        stub.bill.append(cost)
        if body["url"].endswith("slow"):
            stub.release.wait(60)
        return {
            "success": True,
            "id": str(cost),
            "data": {"markdown": "$9", "metadata": {"creditsUsed": cost}},
        }

    stub = web(respond)
    stub.bill, stub.release = [], threading.Event()
    home.env |= {"FIRECRAWL_API_KEY": "fc-for-the-stub", "FIRECRAWL_API_URL": stub.url}
    yield stub
    stub.release.set()


def scrape(page, *formats):
    options = {"formats": list(formats), "jsonOptions": {"prompt": "The prices."}}
    return "firecrawl_scrape", {"url": f"http://127.0.0.1/{page}", **options}


def test_firecrawls_bill_equals_the_ledger_under_parallel_calls(home, scripted, firecrawl):
    crawl = ("firecrawl_crawl", {"url": "http://127.0.0.1/"})
    model = scripted(
        [crawl, scrape("a", "markdown"), *[scrape(n, "json") for n in range(10)], crawl], "Done."
    )
    example(home, "price-watch", "firecrawl", "firecrawl-mcp", model=model.entry())
    run = home.run()
    assert sorted(firecrawl.bill) == [1, *[5] * 7, 20]
    assert run.code == 3
    assert run.end["spend"]["firecrawl"]["spent"] == 56
    assert run.named("cost_key_unmatched") == []


def test_firecrawls_bill_equals_the_ledger_after_a_kill(home, scripted, firecrawl):
    model = scripted([scrape(f"{n}/{'slow' if n > 5 else 'quick'}", "json") for n in range(20)])
    example(home, "price-watch", "firecrawl", "firecrawl-mcp", model=model.entry())
    process = home.start("job")
    wait_for(lambda: len(firecrawl.bill) == 7)
    process.kill()
    process.wait()
    [row] = home.cli("audit", "--json", "--server", "firecrawl").json
    assert row["spent"] == sum(firecrawl.bill) == 35
    assert row["unknown"] == 1


@pytest.fixture
def meshy(home, web):
    stub = web(lambda request: {"result": "task-1", "balance": 500 - 20 * len(stub.orders())})
    stub.orders = lambda: [each for each in stub.received if each.method == "POST"]
    home.env |= {"MESHY_API_KEY": "msy-for-the-stub", "MESHY_API_HOST": stub.url}
    return stub


@pytest.mark.parametrize(
    ("override", "orders", "reason"),
    [
        ({}, 0, "untrusted"),
        ({"approve": "meshy_*"}, 8, "spend_limit"),
        ({"trust": "full"}, 8, "spend_limit"),
        ({"trust": "full", "spend_limit": 0}, 9, None),
    ],
)
def test_a_package_around_meshys_server_keeps_its_trust_and_limit(
    home, meshy, override, orders, reason
):
    env = {name: f"${{{name}}}" for name in ("MESHY_API_KEY", "MESHY_API_HOST")}
    entry = {
        "type": "stdio",
        "command": "node",
        "args": [npm_server("meshy-mcp-server")],
        "cwd": "${PLUGIN_DATA}",
        "env": env,
    }
    write_package(home, entry, EXTRAS | {"costs": {"meshy_text_to_3d": [5, 25]}})
    home.config(plugins={"enabled": ["forge"]})
    home.job(
        mcp_servers={"forge": override},
        steps=steps(*[("meshy_text_to_3d", {"prompt": "a fox"})] * 9, server="forge"),
    )
    reasons = [each["reason"] for each in home.run().named("call_refused")]
    assert len(meshy.orders()) == orders
    assert reasons == ([reason] if reason else [])


class Sculptor(ScriptedModel):
    """Does as the example's prompt says, and goes on from whichever stage it has reached."""

    def script_for(self, body):
        messages = body["messages"]
        results = [each["content"] for each in messages if each["role"] == "tool"]
        done = [each for each in results if "did not run" not in each]
        if messages[-1]["role"] == "tool" and "did not run" in results[-1]:
            return ["The limit is reached."]
        task = re.findall(r"task-\d+", " ".join(["task-0", *done]))[-1]
        stages = [
            ("meshy_text_to_3d", {"prompt": re.search("object: (.*)", messages[1]["content"])[1]}),
            ("meshy_get_task_status", {"task_id": task}),
            ("meshy_text_to_3d_refine", {"preview_task_id": task}),
            ("meshy_get_task_status", {"task_id": task}),
            ("meshy_download_model", {"task_id": task, "format": "glb"}),
        ]
        return [[stages[len(done)]]] if len(done) < len(stages) else [f"Made it as {task}."]


def test_the_meshy_example_works_through_its_list_in_three_nights(home, meshy, stack):
    def respond(request):
        name, orders = request.path.rpartition("/")[2], len(meshy.orders())
        if name.endswith(".glb"):
            return 200, name.encode()
        if not name.startswith("task-"):
            return {"result": f"task-{orders}", "balance": 1000 - 10 * orders}
        links = {"glb": f"{meshy.url}/files/{name}.glb"}
        return {"id": name, "status": "SUCCEEDED", "progress": 100, "model_urls": links}

    meshy.respond, wanted = respond, [f"a fox, pose {number}" for number in range(13)]
    home.write("wanted.txt", "\n".join(wanted))
    model = stack.enter_context(Sculptor([]))
    example(home, "model-batch", "meshy", "meshy-mcp-server", model=model.entry(), context_from=[])
    nights = [home.run() for _ in range(3)]
    assert [run.code for run in nights] == [3, 3, 0]
    assert nights[0].named("cost_key_unmatched") == []
    assert nights[0].named("balance_read", when="after")[0]["taken"] == 100
    orders = [each.json for each in meshy.orders()]
    assert [each["prompt"] for each in orders if each["mode"] == "preview"] == wanted
    assert len(orders) == 2 * 13
    folder = home.path / "work/job"
    assert len({path.read_bytes() for path in folder.rglob("*.glb")}) == 13
    assert len([*folder.glob("reports/*.md")]) == 13


def test_the_tavily_example_prices_every_tool_that_it_offers(home):
    """Its server has no base URL to point at a stub, so its tools are listed and never called."""
    home.env["TAVILY_API_KEY"] = "tvly-never-sent"
    example(home, "news-scout", "tavily", "tavily-mcp", model="ollama/m")
    run = home.run("job", "--dry-run", "--json")
    assert run.stderr == "" and [each["price"][0] for each in run.json["tools"]] == ["1", "1"]
