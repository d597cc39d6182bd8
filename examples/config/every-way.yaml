# Each GPU of a node is shared in its own way. The manifests in examples/sharing use them.
version: v1
sharing:
  timeSlicing:
    renameByDefault: true
    resources:
    - {name: nvidia.com/gpu, replicas: 4, devices: [0]}
  mps:
    resources:
    - {name: nvidia.com/gpu, replicas: 4, devices: [1], rename: nvidia.com/l4-quarter}
gpus:
- {match: {index: 0}, api: device-plugin}
- {match: {index: 1}, api: device-plugin}
- {match: {product: "*L40S"}, api: dra, shareBy: memory}
- {match: {product: "*H100*"}, api: dra, mig: dynamic}
- {match: {}, api: dra}
