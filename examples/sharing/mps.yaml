# Two containers run side by side on one GPU, with an MPS daemon that only this claim uses.
# Each process may use half of the threads, and 6Gi.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: halves
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.nvidia.com
          selectors:
          - cel:
              expression: device.attributes['gpu.nvidia.com'].productName == 'Tesla T4'
      config:
      - opaque:
          driver: gpu.nvidia.com
          parameters:
            apiVersion: resource.nvidia.com/v1beta1
            kind: GpuConfig
            sharing:
              strategy: MPS
              mpsConfig:
                defaultActiveThreadPercentage: 50
                defaultPinnedDeviceMemoryLimit: 6Gi
---
apiVersion: v1
kind: Pod
metadata:
  name: pipeline
spec:
  resourceClaims:
  - {name: gpu, resourceClaimTemplateName: halves}
  containers:
  - name: decoder
    image: ubuntu:24.04
    command: [sh, -c, "nvidia-smi -L; trap exit TERM; sleep 86400 & wait"]
    resources:
      claims: [{name: gpu}]
  - name: detector
    image: ubuntu:24.04
    command: [sh, -c, "nvidia-smi -L; trap exit TERM; sleep 86400 & wait"]
    resources:
      claims: [{name: gpu}]
