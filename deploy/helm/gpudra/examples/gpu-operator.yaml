# Beside NVIDIA's GPU Operator, which installs the driver and the toolkit. Give the Operator's own chart
# for-nvidia-charts/gpu-operator.yaml. If it has driver.enabled=false, set nvidiaDriverRoot to / here.
nvidiaDriverRoot: /run/nvidia/driver
# The Operator puts this label on its GPU nodes. Never select on its gpu.deploy.* labels: the agent must keep
# running while the Operator pauses the node.
nodeSelector:
  nvidia.com/gpu.present: "true"
