Feature: Node labels, without Node Feature Discovery

  Scenario: The labels follow the config, and outlast a driver upgrade
    Given the config:
      """
      {version: v1, sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}}
      """
    And a node with the GPUs "t4:2"
    When the GPU driver is unloaded
    Then the node has the labels:
      | label                           | value           |
      | nvidia.com/gpu.product          | Tesla-T4-SHARED |
      | nvidia.com/gpu.count            | 2               |
      | nvidia.com/gpu.replicas         | 4               |
      | nvidia.com/gpu.sharing-strategy | time-slicing    |
    When the GPU driver is upgraded to "590.44.01"
    And the config becomes:
      """
      version: v1
      """
    Then the node has the labels:
      | label                               | value     |
      | nvidia.com/gpu.product              | Tesla-T4  |
      | nvidia.com/gpu.replicas             | 1         |
      | nvidia.com/cuda.driver-version.full | 590.44.01 |
    When the config becomes:
      """
      {version: v1, gpus: [{match: {}, api: none}]}
      """
    Then the node has the labels:
      | label                  | value |
      | nvidia.com/gpu.present | true  |
      | nvidia.com/gpu.product |       |

  Scenario: A label that someone else wrote is neither changed nor removed
    Given a node with the GPUs "t4:2"
    When the node is labelled "nvidia.com/gpu.family=budget"
    And the node is labelled "nvidia.com/mig.strategy=mixed"
    Then the node has the labels:
      | label                   | value    |
      | nvidia.com/gpu.family   | budget   |
      | nvidia.com/mig.strategy | mixed    |
      | nvidia.com/gpu.product  | Tesla-T4 |
    When the node's label "nvidia.com/gpu.family" is removed
    Then the node has the labels:
      | label                 | value  |
      | nvidia.com/gpu.family | turing |

  Scenario Outline: On a mixed node they describe the main model, wherever the odd GPU sits
    Given a node with the GPUs "<cards>"
    When the agent is killed
    And the agent starts
    And a pod "trainer" claims 4 GPUs where "device.attributes['gpu.nvidia.com'].productName.contains('A100')"
    Then pod "trainer" sees 4 GPUs
    And the node has the labels:
      | label                  | value                 |
      | nvidia.com/gpu.product | NVIDIA-A100-SXM4-40GB |
      | nvidia.com/gpu.count   | 4                     |

    Examples:
      | cards                      |
      | p4,a100-40gb:4             |
      | a100-40gb:2,p4,a100-40gb:2 |
      | a100-40gb:4,p4             |
