# Claims for the node of embedded.SPEC, by name. Each gets a pod.
whole:
  requests: [{name: gpu, exactly: {deviceClassName: unshared.gpu.nvidia.com, selectors: [cel: {expression: "device.attributes['gpu.nvidia.com'].index == 0"}]}}]
  config: [opaque: {driver: gpu.nvidia.com, parameters: {apiVersion: resource.nvidia.com/v1beta1, kind: GpuConfig, sharing: {strategy: TimeSlicing, timeSlicingConfig: {interval: Long}}}}]
time-sliced:
  requests: [{name: gpu, exactly: {deviceClassName: time-sliced.gpu.nvidia.com}}]
mps:
  requests: [{name: gpu, exactly: {deviceClassName: mps.gpu.nvidia.com}}]
by-memory:
  requests: [{name: gpu, exactly: {deviceClassName: shared-by-memory.gpu.nvidia.com, capacity: {requests: {memory: 4Gi}}}}]
static-mig:
  requests: [{name: gpu, exactly: {deviceClassName: mig.nvidia.com, selectors: [cel: {expression: "device.attributes['gpu.nvidia.com'].profile == '3g.20gb'"}]}}]
on-demand:
  requests: [{name: gpu, exactly: {deviceClassName: mig.nvidia.com, selectors: [cel: {expression: "device.attributes['gpu.nvidia.com'].profile == '3g.40gb'"}]}}]
too-many:
  requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com, count: 30}}]
