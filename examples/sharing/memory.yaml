# Two namespaces share one GPU. The scheduler adds up their memory, and MPS limits each process to its share.
# It needs a cluster with consumable capacity.
apiVersion: v1
kind: Namespace
metadata:
  name: search
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: share
  namespace: search
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: shared-by-memory.gpu.nvidia.com
          capacity:
            requests: {memory: 10Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: model
  namespace: search
spec:
  resourceClaims:
  - {name: gpu, resourceClaimTemplateName: share}
  containers:
  - name: main
    image: ubuntu:24.04
    command: [sh, -c, "nvidia-smi -L; trap exit TERM; sleep 86400 & wait"]
    resources:
      claims: [{name: gpu}]
---
apiVersion: v1
kind: Namespace
metadata:
  name: speech
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: share
  namespace: speech
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: shared-by-memory.gpu.nvidia.com
          capacity:
            requests: {memory: 24Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: model
  namespace: speech
spec:
  resourceClaims:
  - {name: gpu, resourceClaimTemplateName: share}
  containers:
  - name: main
    image: ubuntu:24.04
    command: [sh, -c, "nvidia-smi -L; trap exit TERM; sleep 86400 & wait"]
    resources:
      claims: [{name: gpu}]
