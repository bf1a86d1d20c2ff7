# Has Codex read the release notes of a project's dependencies each Monday, with Firecrawl.
# To use it: install Codex, put OPENAI_API_KEY and FIRECRAWL_API_KEY in .env, and clone your
# project into work/codex-upgrades, the job's own folder.
description: What each dependency's upgrade would break
enabled: false
schedule: "0 4 * * mon"
timeout: 1h

agent: codex
model:
  name: openai/gpt-5.5
  spend_limit: 3  # USD a run

prompt: |
  Find this project's direct dependencies that have a newer release, and read their release notes.
  Report each with what an upgrade would break here, by file and line. Change no file.
  If all are up to date, answer [SILENT] and no more.

mcp_servers:
  firecrawl:
    command: npx
    args: [-y, firecrawl-mcp@3.22.4]  # 3.26 needs Node 22
    env:
      FIRECRAWL_API_KEY: ${FIRECRAWL_API_KEY}
    tools:
      include: [firecrawl_scrape]
    # Firecrawl's prices in January 2027.
    tool_costs:
      firecrawl_scrape:
        credits: 1
        plus: [{argument: formats, contains: json, credits: 4}]
        reported: metadata.creditsUsed
    spend_limit: 30

budgets:
  - {server: model, limit: 12, per: month}
  - {server: firecrawl, limit: 120, per: month}
