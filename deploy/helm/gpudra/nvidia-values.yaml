# Values of NVIDIA's charts, of any release, that this chart refuses, each with what to do about it. The schema
# lets them through, so that the answer can be this advice instead of "not allowed".
allowDefaultNamespace: remove it; every namespace is allowed
altProcDevices: remove it; simulated GPUs are set up with fakeGpus
cdi: set nvidiaCDIHookPath for the hook; the other CDI settings have no counterpart
config.files: set config.map instead
consumableShares: remove it; share GPUs with a config's `sharing` or `shareBy`
controller: remove it; leave ComputeDomains to NVIDIA's chart, as in docs/guides/gpu-operator.md
defaultLogVerbosity: set logLevel instead
deviceClasses: remove the list; deviceClasses.create decides whether the classes are made
deviceDiscoveryStrategy: remove it; GPUs are always found through NVML
devicePlugin: set api to dra or device-plugin instead
featureGates: remove it; gpudra has no feature gates
gfd: remove it; the agent labels its Node itself
gfdMode: remove it; the agent labels its Node itself
gpuResourcesEnabledOverride: remove it; GPUs are always served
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
mps: remove it; the pod of the MPS daemons is set up under mpsSupervisor
nameOverride: set fullnameOverride instead
namespace: give Helm --namespace, or set namespaceOverride instead
nfd: remove it; Node Feature Discovery is not needed
noTimestamp: remove it; no timestamp label is written
nvidiaCtkPath: set nvidiaCDIHookPath instead
resources.computeDomains: remove it; leave ComputeDomains to NVIDIA's chart, as in docs/guides/gpu-operator.md
resources.gpus: remove it; GPUs are always served
selectorLabelsOverride: set podLabels instead; the selector is fixed
serviceAccount: remove it; the chart makes its own accounts
sleepInterval: remove it; the labels are written whenever they change
webhook: remove it; a claim's parameters are checked when it is prepared
