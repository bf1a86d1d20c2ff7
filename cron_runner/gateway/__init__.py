"""The only sender of tool calls and model requests. Start reading at `gateway`."""
