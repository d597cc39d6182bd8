# For a node of two cards. Notebooks share card 0 as nvidia.com/gpu.shared: 4, and training
# has card 1 to itself as nvidia.com/gpu: 1.
version: v1
sharing:
  timeSlicing:
    renameByDefault: true
    resources:
    - name: nvidia.com/gpu
      replicas: 4
      devices: [0]
