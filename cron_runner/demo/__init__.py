"""The demo: an example MCP server, and the job that `cron-runner init` writes."""
