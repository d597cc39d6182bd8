# kind, or any other cluster without GPUs. A node's label or annotation gpudra.dev/fake-gpus gives it
# simulated GPUs, as in deploy/kind/cluster.yaml. Other nodes have none.
fakeGpus: none
image:
  pullPolicy: Never  # It is loaded into the nodes.
updateStrategy:
  rollingUpdate:
    maxUnavailable: 100%
