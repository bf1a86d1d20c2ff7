"""How another program reaches the gateway: MCP and the model APIs, on loopback or stdio."""
