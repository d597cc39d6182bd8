# Two containers take turns on one GPU, in long time slices.
# On a GPU that cannot change its time slice the pod still runs, and gets a Warning event.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: long-turns
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.nvidia.com
      config:
      - opaque:
          driver: gpu.nvidia.com
          parameters:
            apiVersion: resource.nvidia.com/v1beta1
            kind: GpuConfig
            sharing:
              strategy: TimeSlicing
              timeSlicingConfig: {interval: Long}
---
apiVersion: v1
kind: Pod
metadata:
  name: notebooks
spec:
  resourceClaims:
  - {name: gpu, resourceClaimTemplateName: long-turns}
  containers:
  - name: first
    image: ubuntu:24.04
    command: [sh, -c, "nvidia-smi -L; trap exit TERM; sleep 86400 & wait"]
    resources:
      claims: [{name: gpu}]
  - name: second
    image: ubuntu:24.04
    command: [sh, -c, "nvidia-smi -L; trap exit TERM; sleep 86400 & wait"]
    resources:
      claims: [{name: gpu}]
