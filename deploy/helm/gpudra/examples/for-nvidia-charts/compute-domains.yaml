# For the chart of NVIDIA's DRA driver, not for this one. It serves ComputeDomains, and leaves the GPUs to gpudra.
resources:
  gpus:
    enabled: false
  computeDomains:
    enabled: true
# The same as gpudra's. Beside the GPU Operator it is /run/nvidia/driver.
nvidiaDriverRoot: /
