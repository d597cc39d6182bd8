Feature: MIG partitions made on demand

  Background:
    Given the config:
      """
      {version: v1, gpus: [{match: {}, mig: dynamic}]}
      """

  @real
  Scenario: One claim gets four partitions of one GPU, and each container sees its own
    Given a node with the GPUs "h100:2"
    When a pod "four" claims the partitions "1g.10gb, 1g.10gb, 2g.20gb, 3g.40gb" of one GPU
    Then the containers of pod "four" see the partitions "1g.10gb, 1g.10gb, 2g.20gb, 3g.40gb"
    And one GPU has the partitions "1g.10gb, 1g.10gb, 2g.20gb, 3g.40gb"
    When the pods "four" have ended
    Then every GPU is as it began

  @real
  Scenario: A GPU and its partitions are never held at once, whichever comes first
    Given a node with the GPUs "h100"
    When a pod "part" claims the partition "1g.10gb"
    Then pod "part" is running
    When a pod "whole" claims 1 GPU
    Then pod "whole" is not scheduled
    When the pods "part" have ended
    Then pod "whole" sees only GPU 0
    When a pod "late" claims the partition "1g.10gb"
    Then pod "late" is not scheduled
    And every GPU is as it began

  Scenario: Small partitions are placed so that a big one still fits
    Given a node with the GPUs "h100"
    When a pod "one" claims the partition "1g.10gb"
    And a pod "two" claims the partition "2g.20gb"
    And a pod "big" claims the partition "4g.40gb"
    Then GPU 0 has the partitions "1g.10gb, 2g.20gb, 4g.40gb"

  Scenario: A partition made by hand is offered, and never destroyed
    Given a node with the GPUs "h100@mig=4g.40gb"
    When a pod "made" claims the partition "3g.40gb"
    And a pod "found" claims the partition "4g.40gb"
    And a pod "whole" claims 1 GPU
    Then the container of pod "made" sees the partition "3g.40gb"
    And the container of pod "found" sees the partition "4g.40gb"
    When the pods "made, found" have ended
    And the agent is killed
    And the agent starts
    Then every GPU is as it began
    And pod "whole" is not scheduled

  Scenario: A GPU that was left in MIG mode can be had whole, and is switched back
    Given a node with the GPUs "h100@mig"
    When a pod "whole" claims 1 GPU
    Then pod "whole" sees only GPU 0
    When the pods "whole" have ended
    Then every GPU is as it began

  Scenario: An A100 keeps its MIG mode, since a switch would need a reset
    Given a node with the GPUs "a100-40gb@mig,a100-40gb"
    When a pod "part" claims the partition "7g.40gb"
    And a pod "whole" claims "39Gi" of GPU memory
    And a pod "second-part" claims the partition "1g.5gb"
    And a pod "second-whole" claims 1 GPU
    Then GPU 0 has the partition "7g.40gb"
    And pod "whole" sees only GPU 1
    And pod "second-part" is not scheduled
    And pod "second-whole" is not scheduled
    And the node is warned with "ConfigUnmet" that "it needs a reset to switch MIG on"
    When the pods "second-part, second-whole, part, whole" have ended
    Then every GPU is as it began

  Scenario: A profile that the GPU lacks is never made
    Given a node with the GPUs "h100"
    When a pod "wrong" claims the partition "1g.5gb"
    Then pod "wrong" is not scheduled
    And pod "wrong" cannot start, and is told "1g.5gb"
    And every GPU is as it began

  Scenario: A limit above a partition's memory fails the claim before anything is made
    Given a node with the GPUs "h100"
    When a pod "mps" claims the partition "1g.10gb" under MPS limited to "20Gi"
    Then pod "mps" cannot start, and is told "20Gi is above the 9984Mi of Partition 1g.10gb"
    And every GPU is as it began
