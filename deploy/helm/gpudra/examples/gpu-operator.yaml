# Beside NVIDIA's GPU Operator, which installs the driver and the toolkit. Install the operator with
# devicePlugin.enabled=false. If it has driver.enabled=false, set nvidiaDriverRoot to / here.
nvidiaDriverRoot: /run/nvidia/driver
nodeSelector:
  nvidia.com/gpu.present: "true"
