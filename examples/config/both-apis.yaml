# A node that is moving to DRA. For each GPU, the first rule that matches decides.
version: v1
gpus:
# The GPU that drives the console is not for pods.
- match: {product: "*T400*"}
  api: none
# Workloads that still ask for nvidia.com/gpu keep two GPUs.
- match: {index: 0}
  api: device-plugin
- match: {index: 1}
  api: device-plugin
- match: {product: "*"}
  api: dra
