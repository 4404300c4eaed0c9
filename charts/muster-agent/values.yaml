hub: https://hub.example.com
# From `muster token create`. Leave it empty to create the Secret muster-join, with the key `token`, yourself.
token: ""

# Deployment or DaemonSet. Either way one pod is active, and the others stand by.
kind: Deployment
replicas: 1
leaderElection:
  leaseDuration: ""

# Manage only these namespaces, which must exist, with Roles alone. Empty means the whole cluster.
namespaces: []
# Whether to take over objects that exist already.
adopt: true
# Requests in flight to the API server.
concurrency: 8

image:
  # No image is published: build one from the Dockerfile, and push it where the cluster can pull it.
  repository: muster
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 1Gi}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
disruptionBudget: true
serviceMonitor:
  enabled: false
  labels: {}

# Any other flag, as its variable; also HTTPS_PROXY and NO_PROXY. These take precedence over the chart's own.
env: {}
extraVolumes: []
extraVolumeMounts: []
