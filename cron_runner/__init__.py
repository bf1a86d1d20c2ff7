"""Run LLM agents on a schedule against paid MCP servers, under hard spend limits."""
