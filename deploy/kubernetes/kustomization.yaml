# kubectl create secret generic cron-runner --from-env-file=.env     (with STORE_URL in it)
# kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# Either runs the jobs, and both together still run each slot once.
resources:
  - cronjob.yaml
  - daemon.yaml
images:
  - name: cron-runner
    newName: registry.example.com/cron-runner
    newTag: 0.2.0
# Each name gets a hash of its files, so an edit replaces the daemon's pod.
configMapGenerator:
  - name: cron-runner-config
    files: [home/config.yaml]
  - name: cron-runner-jobs
    files: [home/jobs/pictures.yaml]
