# Runs every job, and serves the metrics of all that share the store.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cron-runner
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: cron-runner, app.kubernetes.io/component: daemon}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cron-runner, app.kubernetes.io/component: daemon}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      # `--drain`, and then time for the runs that are interrupted to end.
      terminationGracePeriodSeconds: 390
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
          args: [cron-runner, serve, --listen, "0.0.0.0:9464", --drain, 5m]
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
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
            requests: {cpu: 100m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
