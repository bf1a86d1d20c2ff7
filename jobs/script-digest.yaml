# Runs a script of your own each Friday, with its model and its Tavily calls under limits.
# To use it: put OPENAI_API_KEY and TAVILY_API_KEY in .env, and your script in
# work/script-digest/agent.py. cron_runner/demo/agent.py is one to start from.
description: A weekly digest of research, written by a script
enabled: false
schedule: "0 16 * * fri"
timeout: 20m
inputs: {topic: solid-state batteries}  # also in its CRON_RUNNER_INPUT_TOPIC

# The script reads the prompt on stdin, and prints the answer. It finds the model at
# OPENAI_BASE_URL and the tools at CRON_RUNNER_MCP_URL, and never sees a real key.
agent:
  command: python3
  args: [agent.py]
model:
  name: openai/gpt-5.5
  spend_limit: 1  # USD a run

prompt: |
  Sum up this week's research on {{ topic }} in one page, with a link for each claim.
output: digests/{{ date }}.md

mcp_servers:
  tavily:
    command: npx
    args: [-y, tavily-mcp@0.2.22]
    env:
      TAVILY_API_KEY: ${TAVILY_API_KEY}
    tools:
      include: [tavily_search]
    # Tavily's prices in January 2027.
    tool_costs:
      tavily_search:
        credits: [1, 2]
        by: {argument: search_depth, values: {basic: 1, advanced: 2}}
    usd_per_unit: 0.008
    spend_limit: 20

budgets:
  - {limit: 5, per: month}  # USD, for Tavily and the model together
