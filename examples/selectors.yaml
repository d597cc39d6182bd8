# A Job that wants a GPU of at least 40 GiB, or else two GPUs whose time slice can be set.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: large-or-two
spec:
  spec:
    devices:
      requests:
      - name: gpu
        firstAvailable:
        - name: large
          deviceClassName: gpu.nvidia.com
          selectors:
          - cel:
              expression: >-
                has(device.capacity['gpu.nvidia.com'].memory) &&
                device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('40Gi')) >= 0
        - name: two
          deviceClassName: gpu.nvidia.com
          count: 2
          selectors:
          - cel:
              expression: device.attributes['gpu.nvidia.com'].timeSliceConfigurable
---
apiVersion: batch/v1
kind: Job
metadata:
  name: training
spec:
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
      - {name: gpu, resourceClaimTemplateName: large-or-two}
      containers:
      - name: trainer
        image: ubuntu:24.04
        command: [sh, -c, "nvidia-smi -L; trap exit TERM; sleep 86400 & wait"]
        resources:
          claims: [{name: gpu}]
