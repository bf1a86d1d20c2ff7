"""The demos: an MCP server, an agent, a model, and the jobs that `cron-runner init` writes."""
