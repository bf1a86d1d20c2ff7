# Reads competitors' pricing pages each night with Firecrawl, and keeps a report for each.
# To use it: put FIRECRAWL_API_KEY in .env, a model in config.yaml, your own pages below.
description: Each competitor's prices, and what has changed
tags: {team: growth}
enabled: false
schedule: "30 2 * * *"
inputs: {currency: USD}
for_each:
  - {id: example-com, url: "https://example.com/pricing"}
  - {id: example-org, url: "https://example.org/plans"}
context_from: price-watch

prompt: |
  Read {{ item.url }}, and list each plan with its price in {{ currency }}. Then say what has
  changed since the last report on {{ item.id }}, which follows if there is one.
output: reports/{{ item.id }}/{{ date }}.md

mcp_servers:
  firecrawl:
    command: npx
    args: [-y, firecrawl-mcp@3.22.4]  # 3.26 needs Node 22
    env:
      FIRECRAWL_API_KEY: ${FIRECRAWL_API_KEY}
      FIRECRAWL_API_URL: ${FIRECRAWL_API_URL:-https://api.firecrawl.dev}
    supports_parallel_tool_calls: true
    # Only the tools that are priced here. The others include one that takes 2,500 credits a call.
    tools:
      include: [firecrawl_scrape, firecrawl_map, firecrawl_crawl]
    # Firecrawl's prices in January 2027. Other options, such as PDF parsing, cost more than this;
    # `reported` then raises the charge to what Firecrawl says it took.
    tool_costs:
      firecrawl_map: 1
      firecrawl_scrape:
        credits: 1
        plus: [{argument: formats, contains: json, credits: 4}]
        reported: metadata.creditsUsed
      firecrawl_crawl:
        credits: 1
        plus: [{argument: scrapeOptions.formats, contains: json, credits: 4}]
        times: {argument: limit, default: 10000}
        reported: creditsUsed
    arguments:
      firecrawl_crawl: {limit: 20}
    spend_limit: 60

budgets:
  - {server: firecrawl, limit: 1000, per: month}
