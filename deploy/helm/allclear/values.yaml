# Built from the Dockerfile, and put where the nodes can get it.
image: allclear:local
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Labels drains and subjects. Clusters that share one NATS each need their own.
cluster: default
retain: 400d

# Required: a Secret with the key users.yaml.
usersSecret: ""
# A kubernetes.io/tls Secret, for HTTP and the embedded NATS server.
tlsSecret: ""

# Lets requests cordon, evict and scale, and grants the rights to.
allowDrain: false
# With false, allowDrain covers nodes and pods alone, and grants no right to change a workload.
scaleWorkloads: true
# Grants patch on pods, which drain --gentle needs. That also allows changing a pod's image.
gentle: false
# Keeps the node condition AllclearDrained, for kubectl wait, and grants patch on nodes/status.
# Also keeps Drained and DrainInProgress, unless another tool writes them.
nodeConditions: false
# Grants get on nodes/pods and nodes/metrics, so that the service asks kubelets directly what runs, and finds force-deleted pods.
# It needs Kubernetes 1.33, and kubelet certificates that the cluster's authority signed.
nodeList: false
# The same through the API server, with get on nodes/proxy. That also allows running commands in containers.
nodeCheck: false
# Announces no node as complete without its kubelet's list. It needs nodeList or nodeCheck.
requireNodeCheck: false

# Answers other tools' evictions: see docs/guides/guard.md. It needs no allowDrain. A cluster can have one guard.
# One replica cannot promise a hold, since evictions pass while it is away. For two, set nats.urls.
guard:
  enabled: false
  # Replacements start first, and Jobs finish. Grants patch on pods, which also allows changing a pod's image.
  gentle: true
  # A drain does not end until the work has stopped. Grants creating and deleting pods in the release's namespace.
  # Set nodeList or nodeCheck too, or a force-deleted pod holds a drain until the patience ends.
  hold: true
  # How long a drain is held at most, such as 20m. By default, that depends on the tool.
  patience: ""
  # Guards only the nodes that match this selector, such as pool=trial.
  nodes: ""

nats:
  # An external cluster. With none, one replica embeds NATS and keeps its log on a volume.
  urls: []
  # A Secret with the keys user and password, of a user with the right to write.
  loginSecret: ""
  # Or a Secret with the key nats.creds.
  credsSecret: ""
  # A Secret with the key ca.crt.
  caSecret: ""

# With nats.urls only.
replicas: 2

# Without nats.urls only. The claim outlives the release.
persistence:
  size: 10Gi
  storageClass: ""

webhooks:
  # These get each outcome. They show in the pod's arguments, so put a URL with a token in urlSecret instead.
  urls: []
  # A Secret with the key url, which gets each outcome.
  urlSecret: ""
  # A Secret with the key url, which gets each alert.
  alertUrlSecret: ""
  # A Secret with the key secret, which signs them.
  secret: ""

slack:
  # A Secret with the key url, of an incoming webhook.
  urlSecret: ""

monitoring:
  # For the Prometheus operator. With tlsSecret, that needs the key ca.crt, and the Service's name in its certificate.
  serviceMonitor: false
  # A Secret with the keys user and password, of a user who may read.
  loginSecret: ""
  # A PrometheusRule with the alerts.
  rules: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # Added to all three, so that your Prometheus selects them.
  labels: {}

extraArgs: []
resources:
  requests: {cpu: 100m, memory: 256Mi}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# Replicas prefer different nodes, unless this has a podAntiAffinity of its own.
affinity: {}
