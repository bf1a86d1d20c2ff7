"""Turns what one server lists into the tools that a run offers, each with its rule."""

from msgspec import Struct
from msgspec.structs import replace

from cron_runner.config.plan import Plan
from cron_runner.gateway.tools import Tool
from cron_runner.log.writer import Log
from cron_runner.models.property_names import with_legal_names
from cron_runner.models.schema_repair import repair
from cron_runner.redaction import Secrets
from cron_runner.servers.listing import ListedTool, Listing, is_wanted
from cron_runner.spend.schema import Schema


class Offer(Struct):
    """Each map is by the server's own name for a tool."""

    tools: dict[str, Tool] = {}
    listed: dict[str, ListedTool] = {}
    repaired: dict[str, str] = {}
    left_out: dict[str, str] = {}

    def leave_out(self, name: str, why: str) -> None:
        del self.tools[name]
        self.repaired.pop(name, None)
        self.left_out[name] = why

    def difference_from(self, old: "Offer") -> dict[str, list[str]]:
        kept = self.tools.keys() & old.tools.keys()
        return {
            "added": sorted(self.tools.keys() - kept),
            "removed": sorted(old.tools.keys() - kept),
            "changed": sorted(name for name in kept if self.tools[name] is not old.tools[name]),
        }

    def log_oddities(self, log: Log, server: str, old: "Offer") -> None:
        for name, why in sorted(self.repaired.items() - old.repaired.items()):
            log.info("tool_repaired", server=server, tool=name, reason=why)
        for name, why in sorted(self.left_out.items() - old.left_out.items()):
            log.warning("tool_left_out", server=server, tool=name, reason=why)


def make_offer(
    plan: Plan, server: str, listing: Listing, secrets: Secrets, old: Offer | None = None
) -> Offer:
    """Build a server's tools. One that has not changed since `old` stays the same object."""
    terms, wanted = plan.terms[server], plan.servers[server].entry.tools
    is_limited = bool(terms.limit) or any(each.covers(terms) for each in plan.budgets)
    unmatched_keys = terms.unmatched(listing.names)
    offer = Offer(listed=listing.tools)
    offer.left_out = {
        name: why for name, why in listing.left_out.items() if is_wanted(name, wanted)
    }
    for name, listed in listing.tools.items():
        if not is_wanted(name, wanted):
            continue
        rule = terms.rule(
            name,
            Schema(listed.schema),
            read_only=listed.is_read_only,
            is_limited=is_limited,
            unmatched_keys=unmatched_keys,
        )
        schema, keywords = repair(listed.schema)
        schema, real_names = with_legal_names(schema)
        tool = Tool(rule, secrets.scrub(listed.description), secrets.scrub_json(schema), real_names)
        if old and name in old.tools and old.tools[name].rule.fault == rule.fault:
            if old.listed[name] == listed:
                tool = old.tools[name]
            elif old.listed[name].is_priced_like(listed):
                tool = replace(tool, rule=old.tools[name].rule)
        offer.tools[name] = tool
        faults = [*listed.faults, *(f"`{each}` is not valid in its schema" for each in keywords)]
        faults += [f"'{real}' is shown as '{shown}'" for shown, real in real_names.items()]
        if faults:
            offer.repaired[name] = "; ".join(faults)
    return offer
