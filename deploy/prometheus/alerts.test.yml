# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 5m
tests:
  - name: a job alerts only once its own slot has passed, and until it succeeds
    interval: 5m
    input_series:
      # Due after a day, and after a week. The daily one succeeds at last after two days.
      - series: cron_runner_job_success_due_timestamp_seconds{job_name="daily",instance="a"}
        values: 86400x576 864000x1500
      - series: cron_runner_job_success_due_timestamp_seconds{job_name="daily",instance="b"}
        values: 86400x576 864000x1500
      - series: cron_runner_job_success_due_timestamp_seconds{job_name="weekly",instance="a"}
        values: 604800x2076
    alert_rule_test:
      - {alertname: CronRunnerJobHasNotSucceeded, eval_time: 24h15m}
      - alertname: CronRunnerJobHasNotSucceeded
        eval_time: 24h30m
        exp_alerts:
          - exp_labels: {job_name: daily, severity: warning}
            exp_annotations: {summary: "Job daily was due, and has not succeeded since."}
      - {alertname: CronRunnerJobHasNotSucceeded, eval_time: 6d}
      - alertname: CronRunnerJobHasNotSucceeded
        eval_time: 7d30m
        exp_alerts:
          - exp_labels: {job_name: weekly, severity: warning}
            exp_annotations: {summary: "Job weekly was due, and has not succeeded since."}

  - name: a budget alerts at 80%, but not for a passing hold
    interval: 5m
    input_series:
      - series: cron_runner_budget_limit{per="day",unit="USD",instance="a"}
        values: 5x20
      - series: cron_runner_budget_used{per="day",unit="USD",instance="a"}
        values: 1 4.9 3.9 3.9 3.9 4x5 0x5
    alert_rule_test:
      - {alertname: CronRunnerBudgetNearlySpent, eval_time: 5m}
      - {alertname: CronRunnerBudgetNearlySpent, eval_time: 20m}
      - alertname: CronRunnerBudgetNearlySpent
        eval_time: 40m
        exp_alerts:
          - exp_labels: {per: day, unit: USD, severity: warning}
            exp_annotations: {summary: The budget per day on USD for all jobs is 80% used.}
      - {alertname: CronRunnerBudgetNearlySpent, eval_time: 60m}

  - name: a broken job file alerts, and so does a daemon that has gone
    interval: 5m
    input_series:
      - series: cron_runner_config_errors{instance="a"}
        values: 0x4
      - series: cron_runner_job_state{job_name="bad",state="error",instance="a"}
        values: 1x4
      - series: cron_runner_job_state{job_name="good",state="scheduled",instance="a"}
        values: 1x4
    alert_rule_test:
      - alertname: CronRunnerJobFileIsBroken
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job_name: bad, state: error, severity: warning}
            exp_annotations: {summary: Job bad has an error. Run `cron-runner check`.}
      - {alertname: CronRunnerHasNoMetrics, eval_time: 15m}
      - alertname: CronRunnerHasNoMetrics
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "cron-runner is down, or cannot read its config or its store."}
