# Pods choose a model by its resource name. Each T4 has two replicas, and other models stay nvidia.com/gpu.
version: v1
resources:
  gpus:
  - {pattern: "*A100*", name: a100}
  - {pattern: "Tesla T4", name: t4}
sharing:
  timeSlicing:
    resources:
    - {name: t4, replicas: 2}
