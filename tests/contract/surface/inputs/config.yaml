# For the node of embedded.SPEC: each GPU is served in another way.
version: v1
flags: {migStrategy: mixed}
sharing:
  timeSlicing:
    resources:
    - {name: nvidia.com/gpu, replicas: 2, devices: [1]}
    - {name: nvidia.com/gpu, replicas: 2, devices: [6], rename: nvidia.com/sliced}
    - {name: nvidia.com/mig-3g.20gb, replicas: 2}
  mps:
    resources:
    - {name: nvidia.com/gpu, replicas: 2, devices: [2]}
    - {name: nvidia.com/gpu, replicas: 2, devices: [7], rename: nvidia.com/halved}
gpus:
- {match: {index: 3}, api: dra, shareBy: memory}
- {match: {index: 5}, api: dra, mig: dynamic}
- {match: {index: 6}, api: device-plugin}
- {match: {index: 7}, api: device-plugin}
- {match: {index: 8}, api: device-plugin}
- {match: {index: 9}, api: none}
- {match: {}, api: dra}
