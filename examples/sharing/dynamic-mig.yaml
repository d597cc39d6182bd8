# Four MIG partitions of one GPU are created for this pod, and destroyed when it ends. The largest uses MPS.
# It needs a cluster with partitionable devices.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: four-parts
spec:
  spec:
    devices:
      requests:
      - name: small-1
        exactly:
          deviceClassName: mig.nvidia.com
          selectors:
          - cel:
              expression: device.attributes['gpu.nvidia.com'].profile == '1g.10gb'
      - name: small-2
        exactly:
          deviceClassName: mig.nvidia.com
          selectors:
          - cel:
              expression: device.attributes['gpu.nvidia.com'].profile == '1g.10gb'
      - name: medium
        exactly:
          deviceClassName: mig.nvidia.com
          selectors:
          - cel:
              expression: device.attributes['gpu.nvidia.com'].profile == '2g.20gb'
      - name: large
        exactly:
          deviceClassName: mig.nvidia.com
          selectors:
          - cel:
              expression: device.attributes['gpu.nvidia.com'].profile == '3g.40gb'
      constraints:
      - matchAttribute: gpu.nvidia.com/parentUUID
      config:
      - requests: [large]
        opaque:
          driver: gpu.nvidia.com
          parameters:
            apiVersion: resource.nvidia.com/v1beta1
            kind: MigDeviceConfig
            sharing:
              strategy: MPS
              mpsConfig:
                defaultActiveThreadPercentage: 50
                defaultPinnedDeviceMemoryLimit: 16Gi
---
apiVersion: v1
kind: Pod
metadata:
  name: ensemble
spec:
  resourceClaims:
  - {name: gpu, resourceClaimTemplateName: four-parts}
  containers:
  - name: small-1
    image: ubuntu:24.04
    command: [sh, -c, "nvidia-smi -L; trap exit TERM; sleep 86400 & wait"]
    resources:
      claims: [{name: gpu, request: small-1}]
  - name: small-2
    image: ubuntu:24.04
    command: [sh, -c, "nvidia-smi -L; trap exit TERM; sleep 86400 & wait"]
    resources:
      claims: [{name: gpu, request: small-2}]
  - name: medium
    image: ubuntu:24.04
    command: [sh, -c, "nvidia-smi -L; trap exit TERM; sleep 86400 & wait"]
    resources:
      claims: [{name: gpu, request: medium}]
  - name: large
    image: ubuntu:24.04
    command: [sh, -c, "nvidia-smi -L; trap exit TERM; sleep 86400 & wait"]
    resources:
      claims: [{name: gpu, request: large}]
