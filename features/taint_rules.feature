Feature: A DeviceTaintRule keeps pods off a GPU

  Background:
    Given a node with the GPUs "t4:2"

  Scenario: Neither a claim nor a limit gets the GPU until the rule is deleted
    When a DeviceTaintRule "repair" taints "gpu-0" with "example.com/repair=fan:NoSchedule"
    And a pod "first" claims 1 GPU
    Then pod "first" sees only GPU 1
    When a pod "second" asks for 1 "nvidia.com/gpu"
    Then pod "second" is not scheduled
    And explaining pod "second" says "DeviceTaintRule repair taints gpu-0 with example.com/repair=fan:NoSchedule"
    When DeviceTaintRule "repair" is deleted
    Then pod "second" sees only GPU 0

  Scenario: Only NoExecute evicts a pod that has the GPU
    When a pod "first" claims 1 GPU
    And a pod "second" claims 1 GPU
    And a DeviceTaintRule "later" taints "gpu-0" with "example.com/repair:NoSchedule"
    And a DeviceTaintRule "now" taints "gpu-1" with "example.com/repair:NoExecute"
    Then pod "second" is gone
    And pod "first" sees only GPU 0
    And the node has records only of the pod "first"
