# A pod gets a MIG partition that an administrator has created.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: half-a100
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: mig.nvidia.com
          selectors:
          - cel:
              expression: device.attributes['gpu.nvidia.com'].profile == '3g.20gb'
---
apiVersion: v1
kind: Pod
metadata:
  name: tuner
spec:
  resourceClaims:
  - {name: gpu, resourceClaimTemplateName: half-a100}
  containers:
  - name: main
    image: ubuntu:24.04
    command: [sh, -c, "nvidia-smi -L; trap exit TERM; sleep 86400 & wait"]
    resources:
      claims: [{name: gpu}]
