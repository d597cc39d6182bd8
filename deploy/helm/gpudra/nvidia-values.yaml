# Values of NVIDIA's charts, of any release, that this chart refuses, each with what to do about it. The schema
# lets them through, so that the answer can be this advice instead of "not allowed".
allowDefaultNamespace: remove it; every namespace is allowed
altProcDevices: remove it; simulated GPUs are set up with fakeGpus
ccManager: &operator leave it in the GPU Operator's values; gpudra runs beside it, as in docs/guides/gpu-operator.md
cdi: set nvidiaCDIHookPath for the hook; the other CDI settings have no counterpart
clusterPolicy: *operator
config.files: set config.map instead
consumableShares: remove it; share GPUs with a config's `sharing` or `shareBy`
controller: remove it; leave ComputeDomains to NVIDIA's chart, as in docs/guides/gpu-operator.md
daemonsets: *operator
dcgm: *operator
dcgmExporter: *operator
defaultLogVerbosity: set logLevel instead
deviceClasses: remove the list; deviceClasses.create decides whether the classes are made
deviceDiscoveryStrategy: remove it; GPUs are always found through NVML
devicePlugin: set api to dra or device-plugin instead, and put the GPU Operator's configs in config.map
draDriver: *operator
driver: *operator
extraObjects: *operator
featureGates: remove it; gpudra has no feature gates
gdrcopy: *operator
gds: *operator
gfd: remove it; the agent labels its Node itself
gfdMode: remove it; the agent labels its Node itself
gpuCluster: *operator
gpuResourcesEnabledOverride: remove it; GPUs are always served
hostPaths: *operator
kataManager: *operator
kataSandboxDevicePlugin: *operator
kubeletPlugin.affinity: set affinity instead
kubeletPlugin.containers: set env, resources, securityContext or httpPort instead
kubeletPlugin.kubeletPluginsDirectoryPath: set kubeletRoot to its parent instead
kubeletPlugin.kubeletRegistrarDirectoryPath: set kubeletRoot to its parent instead
kubeletPlugin.metrics: set httpPort and metrics.path instead
kubeletPlugin.nodeSelector: set nodeSelector instead
kubeletPlugin.podAnnotations: set podAnnotations instead
kubeletPlugin.podSecurityContext: set podSecurityContext instead
kubeletPlugin.priorityClassName: set priorityClassName instead
kubeletPlugin.tolerations: set tolerations instead
kubeletPlugin.updateStrategy: set updateStrategy instead
legacyDaemonsetAPI: remove it; the DaemonSet is always apps/v1
logVerbosity: set logLevel instead
maskNvidiaDriverParams: remove it; it has no counterpart
mig.strategy: set migStrategy instead; mig is static, dynamic or declared
migManager: *operator
mps: remove it; the pod of the MPS daemons is set up under mpsSupervisor
nameOverride: set fullnameOverride instead
namespace: give Helm --namespace, or set namespaceOverride instead
nfd: remove it; Node Feature Discovery is not needed
node-feature-discovery: *operator
nodeStatusExporter: *operator
noTimestamp: remove it; no timestamp label is written
nvidiaCtkPath: set nvidiaCDIHookPath instead
operator: *operator
platform: *operator
psa: *operator
resources.computeDomains: remove it; leave ComputeDomains to NVIDIA's chart, as in docs/guides/gpu-operator.md
resources.gpus: remove it; GPUs are always served
sandboxDevicePlugin: *operator
sandboxWorkloads: *operator
selectorLabelsOverride: set podLabels instead; the selector is fixed
serviceAccount: remove it; the chart makes its own accounts
sleepInterval: remove it; the labels are written whenever they change
toolkit: *operator
validator: *operator
vfioManager: *operator
vgpuDeviceManager: *operator
vgpuManager: *operator
webhook: remove it; a claim's parameters are checked when it is prepared
