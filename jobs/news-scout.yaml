# Searches the news with Tavily each weekday morning, and reports only what is new.
# To use it: put TAVILY_API_KEY in .env, and a model in config.yaml. Write your own topic below, or
# try one with `run-job news-scout --input topic=tea`.
description: The day's news on one topic
enabled: false
schedule: "0 7 * * mon-fri"
inputs: {topic: grid-scale batteries}
context_from: news-scout
context_runs: 3

prompt: |
  Find the most important news of the last day about {{ topic }}. Give at most five stories, each
  with a link and two sentences. Leave out any story in the earlier reports below.
  If there is nothing new, answer [SILENT] and no more.
output: "{{ date }}.md"

mcp_servers:
  tavily:
    command: npx
    args: [-y, tavily-mcp@0.2.22]
    env:
      TAVILY_API_KEY: ${TAVILY_API_KEY}
    tools:
      include: [tavily_search, tavily_extract]
    # Tavily's prices in January 2027.
    tool_costs:
      tavily_search:
        credits: [1, 2]
        by: {argument: search_depth, values: {basic: 1, advanced: 2}}
      tavily_extract:
        credits: 1
        times: {argument: urls, per: 5}
    arguments:
      tavily_extract: {extract_depth: basic}  # the depth that is priced above
    usd_per_unit: 0.008
    spend_limit: 20

budgets:
  - {limit: 10, per: month}  # USD, for Tavily and the model together
