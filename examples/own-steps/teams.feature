Feature: Teams

  Background:
    Given the nodes:
      | name  | GPUs    |
      | mixed | p4,t4:2 |
    When I apply "search.yaml"

  Scenario: A team's replicas share one GPU
    Then workload "search" has 2 ready replicas
    And the pods of workload "search" run on node "mixed"
    And team "search" holds at most 1 GPU

  @faults
  Scenario: A team's fault leaves GPUs for the others
    Then all pods run
    When the GPUs of team "search" fall off the bus
    Then node "mixed" offers 2 GPUs
