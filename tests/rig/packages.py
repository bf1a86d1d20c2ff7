"""A portable package of our own making, in the shape of the public ones."""

import json

SCHEMA = "https://agent-plugins.org/schemas/1.0.0/{}.schema.json"
ENTRY = {
    "type": "stdio",
    "command": "node",
    "args": ["${PLUGIN_ROOT}/main.js", "${HOME}"],
    "cwd": "${PLUGIN_DATA}",
    "env": {"FORGE_KEY": "${FORGE_KEY}"},
}
EXTRAS = {
    "trust": "untrusted",
    "timeout": 1500,
    "costs": {"carve": [5, 25], "spin": {"credits": [3, 30], "note": "3 a turn"}},
    "spend_limit": 200,
    "liveness": {},
}


def write_package(home, entry=ENTRY, extras=EXTRAS):
    extensions = {"com.nousresearch.hermes": {"servers": {"forge": extras}}, "org.other": 5}
    manifest = {"$schema": SCHEMA.format("plugin"), "name": "forge", "description": "\N{HAMMER}"}
    home.write(
        "plugins/forge/plugin.json", json.dumps(manifest | {"extensions": extensions}, indent=2)
    )
    servers = {"$schema": SCHEMA.format("mcp"), "mcpServers": {"forge": entry}}
    return home.write("plugins/forge/mcp.json", json.dumps(servers, indent=2)).parent
