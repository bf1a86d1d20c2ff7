# A script agent whose model asks for four pictures, and then never finishes. The fourth picture is
# refused, and so is the fourth request to the model. No key is needed.
# The model and the money are make-believe, but the ledger counts the 0.03 USD like any other.

prompt: Draw dawn, noon, dusk and midnight.

agent:
  command: cron-runner-demo-agent  # cron_runner/demo/agent.py, which knows nothing of limits

model:
  name: demo/tireless
  price: {input_per_mtok: 0, output_per_mtok: 10}
  max_output_tokens: 1000  # so a reply costs a cent
  spend_limit: 0.03

mcp_servers:
  renders:
    command: cron-runner-demo-server
    tool_costs:
      create_image: 20
    spend_limit: 60
