# Asks for six pictures at 20 credits each, under a limit of 100. The sixth is refused.
# The credits are make-believe, and no key is needed.

mcp_servers:
  renders:
    command: cron-runner-demo-server
    tool_costs:
      create_image: 20
    spend_limit: 100

# `run-job demo` makes these calls in order, with no model.
steps:
  - {tool: renders/create_image, arguments: {prompt: dawn}}
  - {tool: renders/create_image, arguments: {prompt: morning}}
  - {tool: renders/create_image, arguments: {prompt: noon}}
  - {tool: renders/create_image, arguments: {prompt: afternoon}}
  - {tool: renders/create_image, arguments: {prompt: dusk}}
  - {tool: renders/create_image, arguments: {prompt: midnight}}

# `run-job demo --model PROVIDER/NAME` gives a model this instead.
prompt: >
  Call create_image six times, once for each of these prompts: dawn, morning, noon, afternoon,
  dusk, midnight. Make all six calls, whatever they cost. Then say which pictures you got.

# Used only under `cron-runner serve` or `cron-runner systemd install`.
schedule: "0 9 * * *"
