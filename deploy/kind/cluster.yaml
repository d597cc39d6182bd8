# A mixed fleet of simulated GPUs. A label cannot hold ":" or ",", so p4.4_t4 stands for p4:4,t4.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: gpudra
nodes:
  - role: control-plane
    image: &image kindest/node:v1.34.3
  - role: worker
    image: *image
    labels: {gpudra.dev/fake-gpus: p4.4}
  - role: worker
    image: *image
    labels: {gpudra.dev/fake-gpus: t4.2_l4.2}
  - role: worker
    image: *image
    labels: {gpudra.dev/fake-gpus: a100-80gb_h100.2}
