# Two pods run side by side on one GPU, each within a quarter of its threads and memory.
apiVersion: v1
kind: Pod
metadata:
  name: server-1
spec:
  containers:
  - name: main
    image: ubuntu:24.04
    command: [sh, -c, "nvidia-smi -L; trap exit TERM; sleep 86400 & wait"]
    resources:
      limits: {nvidia.com/l4-quarter: 1}
---
apiVersion: v1
kind: Pod
metadata:
  name: server-2
spec:
  containers:
  - name: main
    image: ubuntu:24.04
    command: [sh, -c, "nvidia-smi -L; trap exit TERM; sleep 86400 & wait"]
    resources:
      limits: {nvidia.com/l4-quarter: 1}
