Feature: One scenario for each status

  @good
  Scenario: It passes
    Given a node with the GPUs "t4"
    Then the node offers 1 GPU
    When a pod "waits" claims 2 GPUs
    Then no pod has failed

  @bad
  Scenario: It fails
    Given a node with the GPUs "t4"
    Then the node offers 2 GPUs

  @broken
  Scenario: It cannot be run
    Given a node with the GPUs "no-such-model"
