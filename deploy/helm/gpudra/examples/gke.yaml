# GKE Standard. Give GPU node pools the label gke-no-default-nvidia-gpu-device-plugin=true, which keeps
# GKE's own device plugin off them, and install the driver with Google's installer DaemonSet.
nvidiaDriverRoot: /home/kubernetes/bin/nvidia
criticalPodQuota: true
nodeSelector:
  gke-no-default-nvidia-gpu-device-plugin: "true"
