Feature: An immediate claim holds its GPUs from its creation to its deletion

  @real @real_1_32
  Scenario: It is allocated with no pod, keeps its GPU while pods come and go, and frees it when deleted
    Given a node with the GPUs "t4:1"
    And an immediate claim "reserved" for 1 GPU
    Then claim "reserved" holds "gpu-0" for no pod
    When a pod "outsider" claims 1 GPU
    And a pod "first" uses claim "reserved"
    Then pod "first" sees 1 GPU
    When pod "first" is deleted
    Then pod "first" is gone
    And claim "reserved" holds "gpu-0" for no pod
    And pod "outsider" is not scheduled
    When a pod "second" uses claim "reserved"
    Then pod "second" sees 1 GPU
    When claim "reserved" is deleted
    Then claim "reserved" holds "gpu-0"
    When pod "second" is deleted
    Then claim "reserved" is gone
    And pod "outsider" sees 1 GPU

  @real
  Scenario: A claim that cannot be had says why, and gets its GPUs when they come free
    Given a node with the GPUs "t4:2"
    And an immediate claim "early" for 1 GPU
    Then claim "early" holds "gpu-1"
    When an immediate claim "late" is made for 2 GPUs
    And an immediate claim "misspelt" is made for 1 GPU of the class "gpu.example.com"
    And I apply:
      """
      apiVersion: resource.k8s.io/v1
      kind: ResourceClaimTemplate
      metadata: {name: lonely}
      spec:
        metadata:
          annotations: {gpudra.dev/allocation-mode: Immediate}
        spec:
          devices:
            requests:
            - {name: gpu, exactly: {deviceClassName: gpu.nvidia.com}}
      """
    Then claim "late" is waiting, and is told "/late wants 2 devices"
    And claim "misspelt" is waiting, and is told "gpu.nvidia.com, mig.nvidia.com"
    And template "lonely" is told "templates make claims only for pods"
    When claim "early" is deleted
    Then claim "late" holds "gpu-0, gpu-1"

  Scenario: Small claims are packed, so that a big one still fits
    Given the nodes:
      | name  | GPUs |
      | left  | t4:4 |
      | right | t4:4 |
    And an immediate claim "a" for 1 GPU
    And an immediate claim "b" for 1 GPU
    And an immediate claim "c" for 2 GPUs
    When a pod "big" claims 4 GPUs
    Then pod "big" sees 4 GPUs

  Scenario: A claim gets its GPU when the driver loads at last
    Given a node with the GPUs "t4,l4"
    When the GPU driver is unloaded
    And the agent is killed
    And the node's ResourceSlices are deleted
    And an immediate claim "patient" is made for 1 GPU where "device.attributes['gpu.nvidia.com'].index == 0"
    Then claim "patient" is waiting, and is told "No node publishes any device"
    When the GPU driver is loaded
    And the agent starts
    Then claim "patient" holds "gpu-0" for no pod

  Scenario: A taint rule moves an unused claim off the GPU that would evict its pods
    Given a node with the GPUs "t4:2"
    And an immediate claim "reserved" for 1 GPU
    Then claim "reserved" holds "gpu-1" for no pod
    When I apply:
      """
      apiVersion: resource.k8s.io/v1
      kind: DeviceTaintRule
      metadata: {name: drain}
      spec:
        deviceSelector: {driver: gpu.nvidia.com, device: gpu-1}
        taint: {key: example.com/drain, effect: NoExecute}
      """
    Then claim "reserved" holds "gpu-0" for no pod

  @real
  Scenario: A claim for several shares keeps its room on the GPU while it has no pod
    Given the config:
      """
      version: v1
      sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 3}]}}
      gpus: [{match: {}, api: dra}]
      """
    And a node with the GPUs "t4"
    When I apply:
      """
      apiVersion: resource.k8s.io/v1
      kind: ResourceClaim
      metadata:
        name: reserved
        annotations: {gpudra.dev/allocation-mode: Immediate}
      spec:
        devices:
          requests:
          - name: gpu
            exactly:
              deviceClassName: gpu.nvidia.com
              capacity: {requests: {shares: 2}}
      """
    Then claim "reserved" holds "gpu-0-replica-1, gpu-0-replica-2" for no pod
    When a pod "first" claims 1 GPU
    Then pod "first" sees 1 GPU
    When a pod "second" claims 1 GPU
    Then pod "second" is not scheduled
    When a pod "owner" uses claim "reserved"
    Then pod "owner" sees 1 GPU
