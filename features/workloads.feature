Feature: Workloads, and faults on one node of several

  @real
  Scenario: A Deployment is scaled, and replaces a pod that is deleted
    Given a node with the GPUs "t4:2"
    When a Deployment "llm" has 1 pod, each claiming a GPU
    Then all pods run
    When workload "llm" is scaled to 3 replicas
    Then workload "llm" has 2 ready replicas
    And 1 pod of workload "llm" waits
    When workload "llm" is scaled to 2 replicas
    And a pod of workload "Deployment/llm" is deleted
    Then all pods of workload "llm" run
    And the pods of workload "llm" run on node "node-1"
    When workload "llm" is deleted
    Then 0 pods run

  Rule: A step names its node

    Background:
      Given the nodes:
        | name | GPUs |
        | a    | t4   |
        | b    | l4   |

    Scenario: A pod moves off a node whose GPU fails
      When node "b" is cordoned
      And a Deployment "llm" has 1 pod, each claiming a GPU
      Then the pods of workload "llm" run on node "a"
      When node "b" is uncordoned
      And GPU 0 reports Xid 48 on node "a"
      Then node "a" offers 0 GPUs
      And GPU 0 is in service on node "b"
      When a pod of workload "llm" is deleted
      Then the pods of workload "llm" run on node "b"
      When GPU 0 is reset on node "a"
      Then node "a" offers 1 GPU

    Scenario: One node's faults leave the other alone
      When GPU 0 falls off the bus on node "b"
      And a pod "first" claims 1 GPU
      And a pod "second" claims 1 GPU
      Then pod "first" runs on node "a"
      And 1 pod waits
      When node "b" reboots
      And the agent starts on node "b"
      And the kubelet restarts on node "a"
      And the agent is killed on node "a"
      And the agent starts on node "a"
      Then 2 pods run
      And the pods "first, second" run on different nodes
      When GPU 0 is cordoned on node "b"
      Then node "b" offers 0 GPUs
      And node "a" offers 1 GPU

    Scenario: An operator's pods are a workload too
      When I apply:
        """
        apiVersion: leaderworkerset.x-k8s.io/v1
        kind: LeaderWorkerSet
        metadata: {name: serve}
        spec:
          replicas: 1
          leaderWorkerTemplate:
            size: 2
            workerTemplate:
              spec:
                containers:
                - {name: main, image: vllm, resources: {limits: {nvidia.com/gpu: 1}}}
        """
      Then workload "serve" has 2 ready pods
      And the pods of workload "serve" run on different nodes
      When a pod of workload "serve" is deleted
      Then workload "serve" has 2 ready pods
      When workload "serve" is scaled to 2 replicas
      Then 2 pods of workload "serve" wait
      When workload "serve" is deleted
      Then 0 pods run
      And 0 pods wait

    Scenario: A StatefulSet's pod comes back under its own name
      When I apply:
        """
        apiVersion: apps/v1
        kind: StatefulSet
        metadata: {name: db}
        spec:
          replicas: 2
          serviceName: db
          selector: {matchLabels: {app: db}}
          template:
            metadata: {labels: {app: db}}
            spec:
              containers:
              - {name: main, image: db, resources: {limits: {nvidia.com/gpu: 1}}}
        """
      And pod "db-0" is deleted
      Then pod "db-0" is running
      And all pods run
      When workload "db" is scaled to 1 replica
      Then pod "db-1" is gone
      And pod "db-0" is running
