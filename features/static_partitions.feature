Feature: MIG partitions made by an administrator

  Rule: Through DRA they are devices of the class mig.nvidia.com

    @real
    Scenario: The offer follows a change made by hand, and a running pod is untouched
      Given a node with the GPUs "a100-40gb@mig=4g.20gb/2g.10gb,a100-40gb@mig=7g.40gb"
      When a pod "steady" claims the partition "4g.20gb"
      Then the container of pod "steady" sees the partition "4g.20gb"
      When an administrator gives GPU 0 the partitions "4g.20gb, 1g.5gb, 1g.5gb"
      Then the node offers 4 devices
      When a pod "new" claims the partitions "1g.5gb, 1g.5gb, 7g.40gb"
      Then the containers of pod "new" see the partitions "1g.5gb, 1g.5gb, 7g.40gb"
      And the container of pod "steady" sees the partition "4g.20gb"

    Scenario: A partitioned GPU is never had whole, before or after its partitions
      Given a node with the GPUs "a30@mig=1g.6gb/1g.6gb/1g.6gb/1g.6gb"
      When a pod "early" claims 1 GPU
      And a pod "parts" claims the partitions "1g.6gb, 1g.6gb, 1g.6gb, 1g.6gb"
      And a pod "late" claims 1 GPU
      Then the containers of pod "parts" see the partitions "1g.6gb, 1g.6gb, 1g.6gb, 1g.6gb"
      And pod "early" is not scheduled
      And pod "late" is not scheduled

    @real
    Scenario: A partition can have replicas
      Given the config:
        """
        version: v1
        flags: {migStrategy: mixed}
        sharing: {timeSlicing: {resources: [{name: nvidia.com/mig-7g.40gb, replicas: 2}]}}
        gpus: [{match: {}, api: dra}]
        """
      And a node with the GPUs "a100-40gb@mig=7g.40gb"
      When a pod "one" claims the partition "7g.40gb"
      And a pod "two" claims the partition "7g.40gb"
      Then the pods "one, two" see the same GPU

  Rule: Through the device-plugin API, migStrategy names them

    @real
    Scenario: Under mixed each profile is a resource, and a media variant is one of its own
      Given the config:
        """
        version: v1
        flags: {migStrategy: mixed}
        sharing: {timeSlicing: {resources: [{name: nvidia.com/mig-3g.40gb, replicas: 2}]}}
        """
      And a node with the GPUs "h100@mig=1g.10gb/1g.10gb/1g.10gb/1g.10gb/1g.10gb/1g.10gb+me,h100@mig=3g.40gb"
      Then the node has 5 "nvidia.com/mig-1g.10gb"
      And the node has 1 "nvidia.com/mig-1g.10gb.me"
      And the node has 2 "nvidia.com/mig-3g.40gb"
      When a pod "media" asks for 1 "nvidia.com/mig-1g.10gb.me"
      And the pods "one, two" ask for 1 "nvidia.com/mig-3g.40gb"
      Then the container of pod "media" sees the partition "1g.10gb+me"
      And the container of pod "one" sees the partition "3g.40gb"
      And the pods "one, two" see the same GPU
      And the node has the labels:
        | label                           | value                                     |
        | nvidia.com/mig.strategy         | mixed                                     |
        | nvidia.com/mig-1g.10gb.count    | 5                                         |
        | nvidia.com/mig-1g.10gb.me.count | 1                                         |
        | nvidia.com/mig-3g.40gb.product  | NVIDIA-H100-80GB-HBM3-MIG-3g.40gb-SHARED |
      When an administrator gives GPU 0 the partitions "1g.10gb+me, 2g.20gb"
      Then the node has 1 "nvidia.com/mig-2g.20gb"
      And the node has 0 "nvidia.com/mig-1g.10gb"
      And the node has the labels:
        | label                           | value |
        | nvidia.com/mig-1g.10gb.count    |       |
        | nvidia.com/mig-1g.10gb.me.count | 1     |
        | nvidia.com/mig-2g.20gb.count    | 1     |

    Scenario: Under single each partition is a nvidia.com/gpu
      Given the config:
        """
        version: v1
        flags: {migStrategy: single}
        sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 3}]}}
        """
      And a node with the GPUs "a100-40gb:2@mig=3g.20gb/3g.20gb"
      Then the node has 12 "nvidia.com/gpu"
      When the pods "one, two" ask for 1 "nvidia.com/gpu"
      Then the container of pod "one" sees the partition "3g.20gb"
      And the pods "one, two" see different GPUs
      And the node has the labels:
        | label                   | value                                    |
        | nvidia.com/gpu.product  | NVIDIA-A100-SXM4-40GB-MIG-3g.20gb-SHARED |
        | nvidia.com/gpu.count    | 4                                        |
        | nvidia.com/gpu.replicas | 3                                        |

    Scenario: Under single, unlike partitions are served with a warning
      Given the config:
        """
        {version: v1, flags: {migStrategy: single}}
        """
      And a node with the GPUs "a100-40gb@mig=3g.20gb/2g.10gb"
      Then the node has 2 "nvidia.com/gpu"
      And the node is warned with "ConfigUnmet" that "may be any of 2g.10gb, 3g.20gb"

    Scenario: Under none a GPU in MIG mode offers nothing, and says why
      Given the config:
        """
        {version: v1, flags: {migStrategy: none}}
        """
      And a node with the GPUs "t4,a100-40gb@mig=3g.20gb"
      Then the node has 1 "nvidia.com/gpu"
      And the node is warned with "GpuInMigMode" that "migStrategy is none"
