# Values of NVIDIA's two charts that this chart refuses, each with what to do about it. The schema lets their
# top-level keys through, so that the answer can be this advice instead of "not allowed".
cdi: set nvidiaCDIHookPath for the hook; the other CDI settings have no counterpart
controller: remove it; ComputeDomains are not served
deviceDiscoveryStrategy: remove it; cards are always found through NVML
devicePlugin: set api to dra or device-plugin instead
featureGates: remove it; gpudra has no feature gates
gdrcopyEnabled: remove it; GDRCopy is not supported
gdsEnabled: remove it; GPUDirect Storage is not supported
gfd: remove it; the agent labels its Node itself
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
logVerbosity: set logLevel instead
mofedEnabled: remove it; MOFED is not supported
mps: remove it; the pod of the MPS daemons is set up under mpsSupervisor
nameOverride: set fullnameOverride instead
nfd: remove it; Node Feature Discovery is not needed
resources.computeDomains: remove it; ComputeDomains are not served
resources.gpus: remove it; GPUs are always served
selectorLabelsOverride: set podLabels instead; the selector is fixed
webhook: remove it; a claim's parameters are checked when it is prepared
