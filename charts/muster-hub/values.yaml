git:
  repo: https://git.example.com/fleet.git
  branch: main
  path: ""
  poll: ""
  # A Secret with the files below. Each `...Key` is the name of one of its keys, or empty.
  secret: ""
  tokenKey: ""
  sshKey: ""
  knownHostsKey: ""
  caKey: ""
  githubAppKey: ""
  webhookSecretKey: ""
  allowedSignersKey: ""
  pgpKeysKey: ""
  githubAppId: ""
  # github, gitlab or gitea, to report each commit's outcome there.
  status: ""

sources:
  # A Secret whose key `credentials.yaml` has the credentials and trust settings of sources and charts. Its other keys
  # are the files that those name, such as `passwordFile: shop-token`.
  secret: ""
  # URL prefixes to fetch from elsewhere, such as {from: https://github.com, to: https://git.example.com/github}.
  mirrors: []

# The address by which agents and people reach the hub. With an ingress it follows from its host.
url: ""

# Empty means the hub's default, or what the repository's KubeFedConfig says.
delays:
  failoverAfter: ""
  failbackAfter: ""
  unschedulableAfter: ""

# More than one needs both Secrets below.
replicas: 1
# Its key `url` is a PostgreSQL address. Without it, the hub uses SQLite on its volume.
databaseSecret: ""
# Its key `keys.json` is from `muster keys create`.
keysSecret: ""
leaderElection:
  leaseDuration: ""

storage:
  size: 2Gi
  className: ""

service:
  type: ClusterIP
  port: 443
  labels: {}
  annotations: {}

dns:
  # Answer for the DNS records in Git, behind a Service of its own.
  enabled: false
  service:
    type: ClusterIP
    # A fixed address, since CoreDNS forwards to addresses and not to names.
    clusterIP: ""
    annotations: {}
  # The labels of the clusters that get DNSEndpoint objects for external-dns, such as dns=public.
  clusters: ""

tls:
  # A kubernetes.io/tls Secret, for the ingress if there is one and else for the hub. Without it the hub uses its own CA.
  secret: ""
  # The Secret's key with the CA that agents should trust, such as ca.crt. Without it they trust their system's CAs.
  caKey: ""
certManager:
  enabled: false
  issuerRef: {kind: ClusterIssuer, name: example}
  # Besides the host of the hub's address.
  dnsNames: []
  commonName: ""
  organizations: []

# Ends TLS; the hub then serves plain HTTP.
ingress:
  enabled: false
  host: hub.example.com
  className: ""
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: 8m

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
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 2Gi}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
disruptionBudget: true
serviceMonitor:
  enabled: false
  labels: {}

# Any other flag, as its variable; also HTTPS_PROXY and NO_PROXY. These take precedence over the chart's own.
env: {}
extraVolumes: []
extraVolumeMounts: []
