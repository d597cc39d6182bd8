Feature: Both APIs on one node, GPU by GPU

  Background:
    Given the default config "split":
      """
      version: v1
      gpus:
      - {match: {index: 0}, api: device-plugin}
      - {match: {index: 1}, api: dra}
      """
    And the config "swapped":
      """
      version: v1
      gpus:
      - {match: {index: 0}, api: dra}
      - {match: {index: 1}, api: device-plugin}
      """
    And a node with the GPUs "t4:2"

  @real
  Scenario: The config swaps two held GPUs, and each moves once its holder has ended
    Then the node has 1 "nvidia.com/gpu"
    When a pod "classic" asks for 1 "nvidia.com/gpu" in an init container
    And a pod "claimer" claims 1 GPU
    Then the init container of pod "classic" sees only GPU 0
    And pod "claimer" sees only GPU 1
    When the node is labelled "nvidia.com/device-plugin.config=swapped"
    Then the node has 0 "nvidia.com/gpu"
    And the node offers nothing through DRA
    And the node is warned with "GpuAwaitsHolders" that "waits for the pods that have it as nvidia.com/gpu"
    When a pod "next-classic" asks for 1 "nvidia.com/gpu"
    And a pod "next-claimer" claims 1 GPU
    Then pod "next-classic" is not scheduled
    And pod "next-claimer" is not scheduled
    When pod "claimer" is deleted
    Then the node has 1 "nvidia.com/gpu"
    And the init container of pod "classic" sees only GPU 0
    And pod "next-claimer" is not scheduled
    When pod "classic" is deleted
    Then pod "next-claimer" sees only GPU 0
    And pod "next-classic" sees only GPU 1
    And no pod has failed

  @real
  Scenario: Both register again when the kubelet restarts
    Then the node has 1 "nvidia.com/gpu"
    And the node offers 1 GPU
    When the kubelet restarts
    And a pod "claimer" claims 1 GPU
    Then pod "claimer" sees only GPU 1
    And the node has 1 "nvidia.com/gpu"
    When a pod "classic" asks for 1 "nvidia.com/gpu"
    Then pod "classic" sees only GPU 0

  Scenario Outline: A GPU that is on its way to DRA stays with its holder when <mishap>
    When a pod "classic" asks for 1 "nvidia.com/gpu"
    And the node is labelled "nvidia.com/device-plugin.config=swapped"
    Then the node has 1 "nvidia.com/gpu"
    When <mishap>
    And the agent starts
    And a pod "claimer" claims 1 GPU
    Then pod "claimer" is not scheduled
    And pod "classic" sees only GPU 0
    When pod "classic" is deleted
    Then pod "claimer" sees only GPU 0

    Examples:
      | mishap              |
      | the agent is killed |
      | the node reboots    |

  Scenario: An init container keeps its GPU through a reboot
    When a pod "slow" asks for 1 "nvidia.com/gpu" in an init container
    Then the init container of pod "slow" sees only GPU 0
    When the node is labelled "nvidia.com/device-plugin.config=swapped"
    And a pod "claimer" claims 1 GPU
    Then the node offers nothing through DRA
    When the node reboots
    And the agent starts
    Then pod "claimer" is not scheduled
    When pod "slow" is deleted
    Then pod "claimer" sees only GPU 0
