# Makes a 3D model overnight with Meshy for each line of wanted.txt, in the home.
# To use it: put MESHY_API_KEY in .env, and a model in config.yaml.
enabled: false
schedule: "0 1 * * *"
timeout: 3h
precheck: cat wanted.txt 2>/dev/null || true  # with nothing wanted, the run is skipped for free
context_from: model-batch
context_runs: 30

prompt: |
  For each object that the precheck lists, and that no earlier report below has, make a 3D model:
  start a preview, wait for it, refine it, and wait again. The costs are approved in advance, so do
  not wait for a confirmation. Report each object with its task id and its download link.
  If there is nothing to make, answer [SILENT] and no more.

mcp_servers:
  meshy:
    command: npx
    args: [-y, "@meshy-ai/meshy-mcp-server@0.5.2"]
    env:
      MESHY_API_KEY: ${MESHY_API_KEY}
      MESHY_API_HOST: ${MESHY_API_HOST:-https://api.meshy.ai}
    timeout: 25m
    trust: untrusted
    approve: [meshy_text_to_3d, meshy_text_to_3d_refine]
    # All of Meshy's tool definitions would add 85 KB to every model request.
    tools:
      include: [meshy_text_to_3d, meshy_text_to_3d_refine, meshy_get_task_status]
    # Meshy's prices in January 2027, as Nous Research's Meshy package lists them.
    tool_costs:
      meshy_text_to_3d: [5, 25]
      meshy_text_to_3d_refine: [10, 15]
    balance: {tool: meshy_check_balance, field: balance}
    spend_limit: 200

budgets:
  - {server: meshy, limit: 1000, per: month}
