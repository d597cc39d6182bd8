Feature: Training on a node of old and new GPUs

  Background:
    Given a node with the GPUs "p4,t4:2"

  Scenario: Training gets the new GPUs, and the old one stays useful
    When I apply "training.yaml"
    Then pod "train" sees "Tesla T4, Tesla T4"
    When a pod "notebook" claims 1 GPU
    Then pod "notebook" sees "Tesla P4"

  @faults
  Scenario: Training waits while a GPU is lost
    When GPU 1 falls off the bus
    Then the node offers 2 GPUs
    When I apply "training.yaml"
    Then pod "train" is not scheduled
