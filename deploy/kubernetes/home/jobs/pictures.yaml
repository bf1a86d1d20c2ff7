mcp_servers: [renders]
steps:
  - {tool: renders/create_image, arguments: {prompt: dawn}}
schedule: "0 9 * * *"
timeout: 30m
