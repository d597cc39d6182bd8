# Two pods take turns on one GPU. The config gives it four replicas.
apiVersion: v1
kind: Pod
metadata:
  name: notebook-1
spec:
  containers:
  - name: main
    image: ubuntu:24.04
    command: [sh, -c, "nvidia-smi -L; trap exit TERM; sleep 86400 & wait"]
    resources:
      limits: {nvidia.com/gpu.shared: 1}
---
apiVersion: v1
kind: Pod
metadata:
  name: notebook-2
spec:
  containers:
  - name: main
    image: ubuntu:24.04
    command: [sh, -c, "nvidia-smi -L; trap exit TERM; sleep 86400 & wait"]
    resources:
      limits: {nvidia.com/gpu.shared: 1}
