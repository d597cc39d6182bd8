# No image is published: build deploy/Containerfile, push it, and name it here.
image:
  repository: localhost/gpudra
  tag: ""     # Default: the chart's appVersion.
  digest: ""  # sha256:..., which pins the image whatever the tag.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Simulate these GPUs on every node, such as "t4:2,h100" or those of "p5.48xlarge". The agent's pod is then unprivileged.
# With "none", only nodes that have the label or annotation gpudra.dev/fake-gpus get GPUs.
# Leave it empty for real GPUs.
fakeGpus: ""

# The API that offers the GPUs: dra, device-plugin or auto. Auto is the device-plugin API if the cluster has no DRA
# or the node's config has any of `flags`, `sharing` and `resources`, and DRA otherwise.
api: auto

# MIG: offer the partitions that exist (static), create them on demand through DRA (dynamic), or create those of
# the layout that the node's label nvidia.com/mig.config names (declared).
mig: static
# For `mig: declared`: a file of layouts in the format of NVIDIA's MIG Manager. It adds to the built-in ones.
# Edits take effect without a restart.
migLayouts:
  # An existing ConfigMap in the agents' namespace, and the key of the file in it...
  name: ""
  key: config.yaml
  # ...or the file itself.
  file: ""

# What to do about a faulty GPU, unless a config says otherwise: only withdraw it (off), also evict the pods that
# hold it (evict), or also reset it (reset).
repair: "off"
# The controller carries out evictions if `repair` is on, here or in config.map. The values under immediateClaims
# place its pods, even if immediate claims are off.
evictions:
  # Set to true if only the ConfigMap config.name turns repair on, since the chart cannot see into that.
  always: false
  # The most pods that are being evicted at once, in the whole cluster. Default: the controller's.
  maxAtOnce: null
  # Evictions halt when more GPUs than this fail within 10 minutes: a number, or a share such as 20%.
  # Default: the controller's.
  maxFailedGpus: null

# Fail a claim whose time slice cannot be set, instead of starting its pod with a warning.
strictTuning: false

# Where the driver is installed on the host. No part of the path may be a symbolic link.
nvidiaDriverRoot: /
# More directories under that root in which to look for the driver's libraries and programs.
driverSearchPath: []
# The host path of nvidia-cdi-hook or nvidia-ctk. Default: search for it, and use no hook if there is none.
nvidiaCDIHookPath: ""

# Config files, as for NVIDIA's device plugin. Edits take effect without a restart.
config:
  # An existing ConfigMap in the agents' namespace, with one file in each key...
  name: ""
  # ...or the files themselves, by name.
  map: {}
  # The config of a node without the label nvidia.com/device-plugin.config.
  default: ""
  # Tried in order when there is no default: the config named "default", the only config, or none ("empty").
  fallbackStrategies: [named, single]

# Options of the device-plugin API. A value that is set here overrides every config file.
migStrategy: null           # none, single or mixed
failOnInitError: null       # true or false
deviceListStrategy: null    # One or a list of envvar, volume-mounts, cdi-annotations and cdi-cri
deviceIDStrategy: null      # uuid or index
compatWithCPUManager: null  # true or false
nvidiaDevRoot: null         # No effect: device nodes are found from the driver root

# Also give every GPU container these devices. A value that is set here overrides every config file.
gdsEnabled: null      # GPUDirect Storage
gdrcopyEnabled: null  # GDRCopy
mofedEnabled: null    # All of the node's RDMA devices

# The container runtime's socket on the host, the same that the kubelet uses. Default: search for it.
containerRuntimeEndpoint: null

# NVML shows the agent only the processes of its own PID namespace. With false, the agent cannot tell that a GPU
# is idle, so it frees no deleted claim's GPU on that basis. Ignored with simulated GPUs.
hostPID: true

# Host paths.
kubeletRoot: /var/lib/kubelet                       # The kubelet's --root-dir.
devicePluginsPath: /var/lib/kubelet/device-plugins  # The kubelet's --root-dir does not move this one.
cdiRoot: /var/run/cdi                               # One of the runtime's CDI spec directories.

deviceClasses:
  # Set to false while NVIDIA's DRA chart, whose classes have the same names, is installed.
  create: true
  # Lets pods that ask for nvidia.com/gpu or nvidia.com/mig-<profile> use the devices of DRA, if the cluster has
  # the feature DRAExtendedResource. Set to false if other classes serve those resource names.
  extendedResources: true
  # The class that serves nvidia.com/gpu, such as unshared.gpu.nvidia.com, or mig.nvidia.com in place of
  # migStrategy single. With "none", the name is left for a class of your own.
  gpuResourceClass: gpu.nvidia.com
  # MIG profiles that get a class besides those in mig-profiles.yaml, as nvidia-smi spells them: [1g.11gb, 1g.11gb+me].
  extraMigProfiles: []
# The API version of the DeviceClasses, such as resource.k8s.io/v1. Default: the newest that the cluster serves.
resourceApiVersion: ""

admissionPolicy:
  # Lets each agent write only its own node's objects, and the controller only its own annotations of a Node.
  # Also keeps an evicted pod's replacement out of the claim that both name.
  # Not installed before Kubernetes 1.30. Without it, the agents write no Node conditions.
  create: true

# Read-only roles for people, which are bound only to their `subjects`, such as [{kind: Group, name: ml-team}].
roles:
  # <fullname>-viewer, for a tenant's `gpudra explain`. It shows all Nodes and ResourceClaims, but no pods.
  viewer:
    create: true
    subjects: []
  # <fullname>-fleet-viewer, for an operator's `status`, `doctor`, `top` and `dashboard`. It shows all pods.
  fleetViewer:
    create: true
    subjects: []

# The controller allocates claims annotated gpudra.dev/allocation-mode: Immediate, if the cluster has DRA.
immediateClaims:
  # Before turning this off in an upgrade, see "Turning it off" in docs/guides/immediate-claims.md.
  enabled: true
  # Allocate only on nodes that match this label selector, such as "pool in (reserved, spare)".
  onNodes: ""
  # The rest is for the controller's own pods. One is the leader, and any others are on standby.
  replicas: 1
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  affinity: {}  # Default: with evictions, it prefers a node without GPUs.
  priorityClassName: ""
  resources:
    requests:
      cpu: 20m
      memory: 128Mi

logFormat: text  # text or json
logLevel: info   # debug, info, warning or error

# The port of /healthz, /readyz and the metrics, on IPv4 and IPv6.
httpPort: 8080
metrics:
  path: /metrics
  # How often each agent samples its GPUs, for the metrics, `gpudra top` and `gpudra dashboard`. From 1s to 300s.
  sampleInterval: 30s
  # Also serve dcgm-exporter's default series. Remove dcgm-exporter first, or its dashboards count each GPU twice.
  dcgm: false
  # These two need the Prometheus Operator. Set their labels to match its selectors.
  podMonitor:
    enabled: false
    labels: {}
    interval: 30s
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's sidecar. Its namespace is gpudra's, unless you name the one that the sidecar watches.
  grafanaDashboard:
    enabled: false
    namespace: ""
    labels: {grafana_dashboard: "1"}
    annotations: {}

# An agent runs on every Linux node, whatever its taints, and is idle where there is no NVIDIA GPU.
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            # Set this label on a node to remove its agent.
            - {key: gpudra.dev/agent, operator: NotIn, values: [disabled]}
            # Virtual nodes cannot run a DaemonSet.
            - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
            - {key: type, operator: NotIn, values: [virtual-kubelet]}

priorityClassName: system-node-critical
# Adds the ResourceQuota without which GKE refuses that priority class outside kube-system.
criticalPodQuota: false

# There is no maxSurge, because two agents cannot serve one node.
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 10%

# Enough for eight GPUs: each has an NVML process of about 25 MiB. There is no memory limit, because a killed
# agent delays every GPU pod of its node.
resources:
  requests:
    cpu: 20m
    memory: 320Mi

# The pod that runs a node's MPS daemons. It has the same placement and security settings as the agent's pod.
mpsSupervisor:
  # With false, anything that asks for MPS fails with MpsFailed.
  enabled: true
  # Replacing the pod ends its node's MPS clients, so OnDelete leaves it running in an upgrade.
  # The other choice is RollingUpdate.
  updateStrategy: OnDelete
  # No memory limit: the MPS servers run here too.
  resources:
    requests:
      cpu: 1m
      memory: 32Mi

# An idle pod that makes the GPU Operator, from 26.7, wait until the agent has closed the driver. It runs only on
# nodes that the Operator manages.
operatorPause:
  enabled: true
  # The longest time that it makes the Operator wait. The Operator itself fails after 300 seconds.
  timeoutSeconds: 90
  # No memory limit: it needs about 50 MiB while it waits.
  resources:
    requests:
      cpu: 1m
      memory: 8Mi

# Refuse `helm uninstall` while pods have claims. A Job checks, and is placed as the controller is.
uninstallCheck: true

runtimeClassName: null
podAnnotations: {}
podLabels: {}
podSecurityContext: {}
# Overrides the container's default security context, key by key.
securityContext: {}
env: []
extraVolumes: []
extraVolumeMounts: []

fullnameOverride: ""
namespaceOverride: ""
