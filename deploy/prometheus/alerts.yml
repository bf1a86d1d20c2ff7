# Daemons that share a store give the same figures, so each rule drops `instance` and `pod`.
groups:
  - name: cron-runner
    rules:
      # The time comes from the job's own schedule and timeout, so one rule fits every job.
      - alert: CronRunnerJobHasNotSucceeded
        expr: time() > max without (instance, pod) (cron_runner_job_success_due_timestamp_seconds)
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_name }} was due, and has not succeeded since.

      # Such a job may have no schedule that can be read, and then the rule above cannot see it.
      - alert: CronRunnerJobFileIsBroken
        expr: max without (instance, pod) (cron_runner_job_state{state="error"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_name }} has an error. Run `cron-runner check`.

      - alert: CronRunnerBudgetNearlySpent
        expr: max without (instance, pod) (cron_runner_budget_used / cron_runner_budget_limit) >= 0.8
        # A model request holds its worst case until it is settled.
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The budget per {{ $labels.per }} on {{ or $labels.server "USD" }}
            for {{ or $labels.job_name "all jobs" }} is {{ $value | humanizePercentage }} used.

      # With no metrics, none of the rules above can fire.
      - alert: CronRunnerHasNoMetrics
        expr: absent(cron_runner_config_errors)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: cron-runner is down, or cannot read its config or its store.
