# Up to four pods take turns on each GPU. A node with one GPU shows nvidia.com/gpu: 4.
version: v1
sharing:
  timeSlicing:
    # Two replicas of one GPU are no faster than one, so refuse a container that asks for two.
    failRequestsGreaterThanOne: true
    resources:
    - name: nvidia.com/gpu
      replicas: 4
