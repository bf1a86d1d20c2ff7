"""MCP servers: their processes, connections and results. Nothing here knows of prices."""
