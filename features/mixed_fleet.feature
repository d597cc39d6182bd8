Feature: One Deployment across mixed models
  Every replica starts, whichever model it lands on, and sees exactly its own GPUs.

  Scenario: Three nodes of different models
    Given the nodes:
      | name   | GPUs |
      | pascal | p4:4 |
      | turing | t4:4 |
      | ada    | l4:4 |
    When I apply:
      """
      apiVersion: resource.k8s.io/v1
      kind: ResourceClaimTemplate
      metadata: {name: four}
      spec:
        spec:
          devices:
            requests:
            - {name: gpu, exactly: {deviceClassName: gpu.nvidia.com, count: 4}}
      ---
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: inference}
      spec:
        replicas: 3
        selector: {matchLabels: {app: inference}}
        template:
          metadata: {labels: {app: inference}}
          spec:
            resourceClaims: [{name: gpu, resourceClaimTemplateName: four}]
            containers:
            - {name: server, image: "ubuntu:24.04", resources: {claims: [{name: gpu}]}}
      """
    Then the pods see, one row each:
      | count | product   |
      | 4     | Tesla P4  |
      | 4     | Tesla T4  |
      | 4     | NVIDIA L4 |

  @real @real_1_32
  Scenario: One node with all twelve GPUs, interleaved
    Given a node with the GPUs "p4:2,t4:2,l4:4,t4:2,p4:2"
    When I apply "../examples/mixed-fleet.yaml"
    Then the pods see, one row each:
      | count | product   |
      | 4     | Tesla P4  |
      | 4     | Tesla T4  |
      | 4     | NVIDIA L4 |
