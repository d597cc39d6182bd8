# Talos, with NVIDIA's kernel module and container toolkit extensions. Talos enforces Pod Security, so first:
#   kubectl create namespace gpudra
#   kubectl label namespace gpudra pod-security.kubernetes.io/enforce=privileged
nvidiaDriverRoot: /
# Must be one of containerd's cdi_spec_dirs. Change it if the machine config moves those.
cdiRoot: /var/run/cdi
