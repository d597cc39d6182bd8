Feature: A container sees the GPUs of its claims, and no others

  @real @real_1_32
  Scenario: Users of one claim share its GPU, and another claim gets another
    Given a node with the GPUs "p4:4"
    And a claim "shared" for 1 GPU
    When a pod "twins" with the containers "left, right" uses claim "shared"
    Then the containers "left, right" of pod "twins" see the same GPU
    When a pod "guest" uses claim "shared"
    And a pod "loner" claims 1 GPU
    Then the pods "twins, guest" see the same GPU
    And the pods "twins, loner" see different GPUs
    And pod "guest" sees 1 GPU
    And pod "loner" sees 1 GPU

  @real @real_1_32
  Scenario: A container sees only the requests that it names
    Given a node with the GPUs "p4:4"
    When I apply:
      """
      apiVersion: resource.k8s.io/v1
      kind: ResourceClaim
      metadata: {name: split}
      spec:
        devices:
          requests:
          - {name: one, exactly: {deviceClassName: gpu.nvidia.com}}
          - {name: two, exactly: {deviceClassName: gpu.nvidia.com, count: 2}}
      ---
      apiVersion: resource.k8s.io/v1
      kind: ResourceClaim
      metadata: {name: extra}
      spec:
        devices:
          requests:
          - {name: gpu, exactly: {deviceClassName: gpu.nvidia.com}}
      ---
      apiVersion: v1
      kind: Pod
      metadata: {name: parts}
      spec:
        resourceClaims:
        - {name: split, resourceClaimName: split}
        - {name: extra, resourceClaimName: extra}
        containers:
        - {name: small, image: "ubuntu:24.04", resources: {claims: [{name: split, request: one}]}}
        - {name: large, image: "ubuntu:24.04", resources: {claims: [{name: split, request: two}]}}
        - {name: other, image: "ubuntu:24.04", resources: {claims: [{name: extra}]}}
        - {name: whole, image: "ubuntu:24.04", resources: {claims: [{name: split}, {name: extra}]}}
      """
    Then container "small" of pod "parts" sees 1 GPU
    And container "large" of pod "parts" sees 2 GPUs
    And the containers "small, large, other" of pod "parts" see different GPUs
    And container "whole" of pod "parts" sees 4 GPUs

  @real
  Scenario: A config on a request reaches the subrequest that was chosen
    Given a node with the GPUs "t4"
    When I apply:
      """
      apiVersion: resource.k8s.io/v1
      kind: ResourceClaim
      metadata: {name: either}
      spec:
        devices:
          requests:
          - name: gpu
            firstAvailable:
            - {name: two, deviceClassName: gpu.nvidia.com, count: 2}
            - {name: one, deviceClassName: gpu.nvidia.com}
          config:
          - requests: [gpu]
            opaque:
              driver: gpu.nvidia.com
              parameters:
                apiVersion: resource.nvidia.com/v1beta1
                kind: GpuConfig
                sharing: {strategy: TimeSlicing, timeSlicingConfig: {interval: Short}}
      ---
      apiVersion: v1
      kind: Pod
      metadata: {name: flexible}
      spec:
        resourceClaims: [{name: either, resourceClaimName: either}]
        containers:
        - {name: main, image: "ubuntu:24.04", resources: {claims: [{name: either, request: gpu}]}}
      """
    Then pod "flexible" sees 1 GPU
    And GPU 0 has the time slice "Short"

  @real
  Scenario: A bad claim fails alone, and says which field is wrong
    Given a node with the GPUs "t4:2"
    When a pod "typo" claims 1 GPU with the time slice "Lng"
    And a pod "fine" claims 1 GPU
    Then pod "fine" is running
    But pod "typo" cannot start, and is told "sharing.timeSlicingConfig.interval must be"
    And pod "typo" has a warning "BadClaimConfig"
    And the node has records only of the pod "fine"

  Scenario: A pod waits for a GPU, and starts when one is free
    Given a node with the GPUs "t4"
    When a pod "first" claims 1 GPU
    And a pod "second" claims 1 GPU
    Then pod "second" is not scheduled
    When pod "first" is deleted
    Then pod "second" sees 1 GPU
