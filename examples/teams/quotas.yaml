# Quotas for two teams. docs/guides/classes.md has the command that gives a team a quota of 0 on the other classes.
apiVersion: v1
kind: Namespace
metadata:
  name: training
---
# Four GPUs, however its pods ask for them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpus
  namespace: training
spec:
  hard:
    gpu.nvidia.com.deviceclass.resource.k8s.io/devices: "4"
    requests.nvidia.com/gpu: "4"
---
apiVersion: v1
kind: Namespace
metadata:
  name: notebooks
---
# Two replicas of time-sliced GPUs.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpus
  namespace: notebooks
spec:
  hard:
    time-sliced.gpu.nvidia.com.deviceclass.resource.k8s.io/devices: "2"
    requests.nvidia.com/gpu: "0"
