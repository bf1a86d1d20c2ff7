# Wakes one job. Copy it for each job, changing the name here and in `command`.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: cron-runner-pictures
spec:
  # Only a wake-up: the job's own `schedule` says what is due. Keep this well under its `catch_up`.
  schedule: "*/15 * * * *"
  startingDeadlineSeconds: 600
  concurrencyPolicy: Forbid
  failedJobsHistoryLimit: 10
  jobTemplate:
    spec:
      # A second try would find the slot taken, and turn a failure or a refusal into a success.
      backoffLimit: 0
      # Above the job's own `timeout`, which ends the run first.
      activeDeadlineSeconds: 2400
      template:
        metadata:
          labels: {app.kubernetes.io/name: cron-runner, app.kubernetes.io/component: job}
        spec:
          restartPolicy: Never
          # Time to stop the servers, log the end and send the notice.
          terminationGracePeriodSeconds: 90
          # Nothing here uses the Kubernetes API, and an agent must not find a token for it.
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          volumes:
            - {name: home, emptyDir: {}}
            - {name: tmp, emptyDir: {}}
            - {name: config, configMap: {name: cron-runner-config}}
            - {name: jobs, configMap: {name: cron-runner-jobs}}
            - {name: secrets, secret: {secretName: cron-runner, defaultMode: 0440}}
          containers:
            - name: cron-runner
              image: cron-runner
              # `-e 75` makes a success of a wake-up that had nothing to do.
              command: [tini, -e, "75", --, run-job, --scheduled, pictures]
              env:
                - {name: CREDENTIALS_DIRECTORY, value: /run/credentials/cron-runner}
              volumeMounts:
                - {name: home, mountPath: /var/lib/cron-runner}
                - name: config
                  mountPath: /var/lib/cron-runner/config.yaml
                  subPath: config.yaml
                  readOnly: true
                - {name: jobs, mountPath: /var/lib/cron-runner/jobs, readOnly: true}
                - {name: secrets, mountPath: /run/credentials/cron-runner, readOnly: true}
                - {name: tmp, mountPath: /tmp}
              resources:
                requests: {cpu: 100m, memory: 256Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
