apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: two-modern-gpus, namespace: ml}
spec:
  spec:
    devices:
      requests:
      - name: gpus
        exactly:
          deviceClassName: gpu.nvidia.com
          count: 2
          selectors:
          - cel:
              expression: device.attributes['gpu.nvidia.com'].cudaComputeCapability.major() >= 7
---
apiVersion: v1
kind: Pod
metadata: {name: train, namespace: ml}
spec:
  resourceClaims:
  - {name: gpus, resourceClaimTemplateName: two-modern-gpus}
  containers:
  - name: main
    image: ubuntu:24.04
    command: [sh, -c, trap exit TERM; sleep 86400 & wait]
    resources:
      claims: [{name: gpus}]
