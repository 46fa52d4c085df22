image:
  # Required. Build it with deploy/Containerfile.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets, which must exist here and in each namespace with enrolled pods.
  pullSecrets: []

# The operator's configuration: `secrets`, `network`, `vault`, `limits` and so on. Never put a secret's value here.
config: {}
# Files that it names, by name: CA certificates, for instance.
files: {}

# The mode of a pod that asks for none, if both are enabled.
defaultMode: node

node:
  # A gateway and the CNI plugin on each node.
  enabled: true
  cniBinDir: /opt/cni/bin
  cniConfDir: /etc/cni/net.d
  stateDir: /var/lib/tollkeep
  # For the kubelet's probes, on the node's loopback.
  healthPort: 18656
  # Runtime classes that give a pod a kernel of its own. Their pods may add any capability.
  isolatedRuntimeClasses: []
  # For `env:` and `file:` secrets and the logins of stores.
  env: []
  volumes: []
  volumeMounts: []
  serviceAccountAnnotations: {}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  priorityClassName: system-node-critical
  nodeSelector: {}
  tolerations: [{operator: Exists}]

sidecar:
  enabled: true
  # `cni` needs node.enabled. `init` needs a namespace that allows NET_ADMIN. `auto` is `cni` where it can be.
  capture: auto
  # Runtime classes that use the node's network stack. No other may have a sidecar.
  runtimeClasses: []
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 512Mi}

# The init container of every enrolled pod.
init:
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {cpu: 500m, memory: 64Mi}

controller:
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []

# The log of Tollkeep's own containers, on standard error.
logging:
  # `text` or `json`.
  format: text
  level: info

metrics:
  # Each gateway answers /metrics: on its node's address, or as a sidecar on its pod's.
  enabled: false
  nodePort: 18657
  # A sidecar takes this port from its pod.
  sidecarPort: 18658
  # Needs the Prometheus Operator.
  podMonitor:
    enabled: false
    labels: {}
    interval: 30s

crds:
  install: true
  # Leaves them, and so every grant, in place at an uninstall.
  keep: true
