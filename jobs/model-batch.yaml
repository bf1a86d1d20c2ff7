# Makes a 3D model with Meshy for each line of wanted.txt, in the home, as many a night as fit.
# To use it: put MESHY_API_KEY in .env, and a model in config.yaml. The models land in
# work/model-batch/, and `cron-runner items model-batch` shows how far it has come.
description: A 3D model for each line of wanted.txt
enabled: false
schedule: "0 1 * * *"
timeout: 3h
for_each: {file: wanted.txt, once: true}

prompt: |
  Make a 3D model of this object: {{ item }}
  Start a preview, wait for it, refine it, wait again, and download the result as GLB. The costs are
  approved in advance, so do not wait for a confirmation. Report the task id and the saved file.
output: reports/{{ item | truncate(80) }}.md

mcp_servers:
  meshy:
    command: npx
    args: [-y, "@meshy-ai/meshy-mcp-server@0.5.2"]
    env:
      MESHY_API_KEY: ${MESHY_API_KEY}
      MESHY_API_HOST: ${MESHY_API_HOST:-https://api.meshy.ai}
    timeout: 25m
    trust: untrusted
    approve: [meshy_text_to_3d, meshy_text_to_3d_refine, meshy_download_model]
    # All of Meshy's tool definitions would add 85 KB to every model request.
    tools:
      include: [meshy_text_to_3d, meshy_text_to_3d_refine, meshy_get_task_status, meshy_download_model]
    # Meshy's prices in January 2027, as Nous Research's Meshy package lists them.
    tool_costs:
      meshy_text_to_3d: [5, 25]
      meshy_text_to_3d_refine: [10, 15]
      meshy_download_model: 0
    balance: {tool: meshy_check_balance, field: balance}
    spend_limit: 200

budgets:
  - {server: meshy, limit: 1000, per: month}
  - {server: meshy, limit: 80, per: item}  # two tries at most
