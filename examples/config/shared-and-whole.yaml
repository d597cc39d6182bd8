# For a node of two GPUs. Notebooks share GPU 0 as nvidia.com/gpu.shared: 4, and training
# has GPU 1 to itself as nvidia.com/gpu: 1.
version: v1
sharing:
  timeSlicing:
    renameByDefault: true
    resources:
    - name: nvidia.com/gpu
      replicas: 4
      devices: [0]
