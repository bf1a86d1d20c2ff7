# Has Claude Code mend a project's failing tests each night, with Tavily to look errors up.
# To use it: install Claude Code, put ANTHROPIC_API_KEY and TAVILY_API_KEY in .env, and clone your
# project into work/claude-fixer, the job's own folder.
description: Mends failing tests overnight
enabled: false
schedule: "0 3 * * *"
timeout: 1h

agent: claude
model:
  name: anthropic/claude-sonnet-5-5
  spend_limit: 3  # USD a run

prompt: |
  Run this project's tests. If any fail, find the cause and mend it on a new branch, and commit.
  Do not push. Report what was wrong and what you changed.
  If all the tests pass, answer [SILENT] and no more.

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
    spend_limit: 10

budgets:
  - {limit: 40, per: month}  # USD, for Tavily and the model together
