Feature: A config does what it says, or says why not

  Rule: Choosing and changing the config

    Scenario: A node with no label starts on the default, and follows the label both ways
      Given the default config "two":
        """
        {version: v1, sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 2}]}}}
        """
      And the config "three":
        """
        {version: v1, sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 3}]}}}
        """
      And a node with the GPUs "t4"
      Then the node has 2 "nvidia.com/gpu"
      When the node is labelled "nvidia.com/device-plugin.config=three"
      Then the node has 3 "nvidia.com/gpu"
      When the node is labelled "nvidia.com/device-plugin.config=four"
      Then the node is warned with "ConfigNotFound" that "names 'four', but the configs are three, two"
      And the node has 3 "nvidia.com/gpu"
      When the node's label "nvidia.com/device-plugin.config" is removed
      Then the node has 2 "nvidia.com/gpu"

    Scenario: A bad edit leaves the last good config in force, and a good one waits for the GPU's holders
      Given the config:
        """
        {version: v1, sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}}
        """
      And a node with the GPUs "t4"
      Then the node has 4 "nvidia.com/gpu"
      When the config becomes:
        """
        version: v1
        sharing:
        timeSlicing:
        resources:
        - name: nvidia.com/gpu
        replicas: 4
        """
      Then the node is warned with "BadConfig" that "indentation"
      When a pod "sharer" asks for 1 "nvidia.com/gpu"
      Then pod "sharer" sees 1 GPU
      And the node shows the config "default (nvidia.com/gpu: 1 card x 4 = 4)"
      When the config becomes:
        """
        {version: v1, flags: {}}
        """
      Then the node has 0 "nvidia.com/gpu"
      And the node is warned with "GpuAwaitsHolders" that "is to be offered whole as nvidia.com/gpu"
      When a pod "owner" asks for 1 "nvidia.com/gpu"
      Then pod "owner" is not scheduled
      And pod "sharer" sees 1 GPU
      When pod "sharer" is deleted
      Then pod "owner" sees 1 GPU
      And no pod has failed

    Scenario: MPS limits outlast a reboot though the config has since been broken
      Given the config:
        """
        version: v1
        sharing: {mps: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}
        gpus: [{match: {index: 0}, api: dra}]
        """
      And a node with the GPUs "l4"
      When a pod "a" claims 1 GPU
      Then pod "a" runs under MPS with 25% of the threads limited to "5Gi"
      When the config becomes:
        """
        version: v1
        sharing: {mps: {resources: [{name: nvidia.com/gpu, replicas: four}]}}
        """
      And the node reboots
      And the agent starts
      Then pod "a" is running
      And pod "a" has no warning
      And pod "a" runs under MPS with 25% of the threads limited to "5Gi"
      And the node is warned with "ConfigNotCurrent" that "runs on its last good config (default)"

    Scenario Outline: A GPU that a pod has whole is not shared, or renamed, under it
      Given the config:
        """
        {version: v1, flags: {}}
        """
      And a node with the GPUs "t4"
      When a pod "owner" asks for 1 "nvidia.com/gpu"
      And the config becomes:
        """
        {version: v1, <change>}
        """
      Then the node has 0 "<resource>"
      When a pod "next" asks for 1 "<resource>"
      Then pod "next" is not scheduled
      When pod "owner" is deleted
      Then pod "next" sees 1 GPU

      Examples:
        | resource       | change                                                          |
        | nvidia.com/gpu | sharing: {timeSlicing: {resources: [{name: gpu, replicas: 4}]}} |
        | nvidia.com/t4  | resources: {gpus: [{pattern: "*T4", name: t4}]}                 |

  Rule: Nothing is ignored in silence

    Scenario: A misplaced key is named with its line and its right place
      Given the config:
        """
        version: v1
        flags:
          renameByDefault: true
        sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 2}]}}
        """
      And a node with the GPUs "t4"
      Then the node is warned with "ConfigKeyUnknown" that "line 3: flags.renameByDefault"
      And the node is warned with "ConfigKeyUnknown" that "It belongs under sharing.timeSlicing"
      And the node has 2 "nvidia.com/gpu"
      When the config becomes:
        """
        version: v1
        sharing: {timeSlicing: {renameByDefault: true, resources: [{name: nvidia.com/gpu, replicas: 2}]}}
        """
      Then the node has 2 "nvidia.com/gpu.shared"
      And the node has 0 "nvidia.com/gpu"

    Scenario Outline: A config that the node cannot follow says what would work
      Given the config:
        """
        {version: v1, sharing: {timeSlicing: {resources: [<entry>]}}}
        """
      And a node with the GPUs "t4:2"
      Then the node is warned with "ConfigUnmet" that "<advice>"
      And the node has <count> "nvidia.com/gpu"

      Examples:
        | entry                                  | advice                               | count |
        | {name: a100, replicas: 2}              | Name one that it has: nvidia.com/gpu | 2     |
        | {name: gpu, replicas: 2, devices: [5]} | Choose among the indexes 0, 1        | 2     |
        | {name: gpu, replicas: 2, devices: 3}   | Set devices to 2                     | 4     |
        | {name: gpu, replicas: 50000}           | Set replicas to 30000 or fewer       | 60000 |

    Scenario: Patterns name GPUs by model, and a rule excludes one
      Given the config:
        """
        version: v1
        resources:
          gpus: [{pattern: "*H100*", name: h100}]
        gpus: [{match: {index: 0}, api: none}]
        """
      And a node with the GPUs "t4:2,h100"
      Then the node shows the config "default (not offered: 1 card; nvidia.com/gpu: 1 card; nvidia.com/h100: 1 card)"
      When a pod "small" asks for 1 "nvidia.com/gpu"
      And a pod "large" asks for 1 "nvidia.com/h100"
      Then pod "small" sees only GPU 1
      And pod "large" sees only GPU 2
