"""Whatever the spelling of a call, the SDK's own server never bills more than was charged."""

import asyncio
import json
from contextlib import suppress

from hypothesis import event, given, settings
from hypothesis import strategies as st
from mcp.server.mcpserver.exceptions import ToolError

from cron_runner.config.schema.costs import CostEntry
from cron_runner.spend.arguments import as_forced, prepare
from cron_runner.spend.calls import Call, Refusal
from cron_runner.spend.gate import Gate
from cron_runner.spend.ledger import open_ledger
from cron_runner.spend.schema import Schema
from cron_runner.spend.terms import Terms
from tests.rig.sdk_vendor import vendor

BILL = []
SERVER = vendor(BILL.append)
SCHEMAS = {tool.name: tool.input_schema for tool in asyncio.run(SERVER.list_tools())}


def spelt(values):
    """A value as it is, or as JSON text: compact, padded, or with its letters escaped."""

    def texts(value):
        text = json.dumps(value)
        return st.sampled_from([value, text, f" {text}\n", text.replace("j", "\\u006a")])

    return values.flatmap(texts)


def number_spellings(n):
    return st.sampled_from(
        [n, float(n), str(n), f" {n} ", f"+{n}", f"0{n}", f"{n}.0", f"{n:_}", n == 1 or n, None, "null"]
    )  # fmt: skip


counts = st.integers(0, 2000).flatmap(number_spellings)
booleans = st.sampled_from(
    [True, False, 1, 0, 1.0, *["true", "True", "yes", "ON", "y", "t", "1", "false", "no", "0"]]
)
texts = st.text(max_size=30) | st.sampled_from(
    ["0", "3.14159265358979", "[]", "null", "1e3", "NaN"]
)
lists = spelt(st.lists(st.sampled_from(["json", "text", "a"]), max_size=4))


def some_of(**arguments):
    return st.fixed_dictionaries({}, optional=arguments)


def times(argument, default=None, counting=None):
    """Each way to write one count: with and without the optional keys."""
    optional = {"default": st.just(default)} if default else {}
    optional |= {"count": st.just(counting)} if counting else {}
    return st.fixed_dictionaries({"argument": st.just(argument)}, optional=optional)


def rules(count, *bases):
    return st.builds(lambda base, count: base | {"times": count}, st.sampled_from(bases), count)


# Each tool with the rules that tell its price truly, its arguments, and what may be forced on it.
TOOLS = {
    "speak": (rules(times("text", None, "length"), {"credits": "1"}), some_of(text=texts), [{}]),
    "crawl": (
        rules(times("limit", "10000", "number"), {"credits": "1"}),
        some_of(limit=counts, Limit=counts),
        [{}, {"limit": 20}, {"limit": "20"}],
    ),
    "render": (
        rules(
            times("options.count", "1", "number"),
            {"credits": "1", "plus": {"argument": "options.formats", "contains": "json", "credits": "4"}},
            {"credits": "5"},
        ),
        some_of(options=spelt(some_of(count=counts, formats=lists)), **{"options.count": counts}),
        [{}, {"options.count": 2}, {"options": {"formats": ["json"]}}],
    ),
    "images": (
        rules(
            times("num_images", "1", "number"),
            {"credits": "1", "plus": {"argument": "hd", "credits": "9"}},
            {"credits": "1", "plus": {"argument": "hd", "contains": "true", "credits": "9"}},
            {"credits": "1", "by": {"argument": "hd", "values": {"true": "10"}}},
            {"by": {"argument": "hd", "values": {"true": "10", "false": "1"}}},
        ),
        some_of(num_images=counts, hd=booleans),
        [{}, {"hd": "yes"}],
    ),
    "extract": (
        rules(
            times("urls", None, "length"),
            {"by": {"argument": "depth", "values": {"basic": "1", "advanced": "2"}}},
            {"credits": ["1", "2"], "by": {"argument": "depth", "values": {"basic": "1"}}},
        ),
        some_of(urls=lists, depth=st.sampled_from(["basic", "Basic", " basic", "none", None])),
        [{}, {"depth": "basic"}],
    ),
    # Its defaults are the expensive ones, and only its schema says so.
    "film": (
        rules(
            times("takes", "1"),
            {"by": {"argument": "quality", "values": {"none": "4", "null": "4", "sd": "4", "hd": "36"}}},
        ),
        some_of(scenes=lists, takes=counts, quality=st.sampled_from(["sd", "hd", None, "null"])),
        [{}],
    ),
}  # fmt: skip


@st.composite
def calls(draw):
    tool = draw(st.sampled_from(sorted(TOOLS)))
    written, arguments, forced = TOOLS[tool]
    return tool, draw(written), draw(arguments), draw(st.sampled_from(forced))


def charge_and_bill(tool, written, arguments, forced):
    """Return None if the gate refuses the call."""
    prices = {tool: CostEntry.model_validate(written).price()}
    terms = Terms("shop", "credits", prices=prices, forced={tool: as_forced(forced)})
    rule = terms.rule(tool, Schema(SCHEMAS[tool]), read_only=False)
    call = Call("c1", rule, prepare(arguments, rule.forced, rule.schema))
    quote = Gate({"shop": terms}, open_ledger([terms], {})).check(call)
    if isinstance(quote, Refusal):
        return None
    BILL.clear()
    with suppress(ToolError):
        asyncio.run(SERVER.call_tool(tool, json.loads(json.dumps(call.arguments))))
    return quote.cost, sum(line["credits"] for line in BILL)


def test_the_bill_never_passes_the_charge():
    billed = set()

    @settings(max_examples=1500)
    @given(calls())
    def check(call):
        charge, bill = charge_and_bill(*call) or (0, 0)
        event("billed" if bill else "refused or rejected")
        billed.update([call[0]] if bill else [])
        assert bill <= charge

    check()
    assert billed == TOOLS.keys()  # a gate that refused everything would pass the rest
