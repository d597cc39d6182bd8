Feature: Pods with limits and pods with claims draw on one pool of GPUs

  Rule: A free GPU goes to whoever asks first

    Scenario: A pod with limits and a claim hold a GPU each, and a third pod waits
      Given a node with the GPUs "t4:2"
      When a pod "classic" asks for 1 "nvidia.com/gpu"
      And a pod "claimer" claims 1 GPU
      Then the pods "classic, claimer" see different GPUs
      When a pod "third" asks for 1 "nvidia.com/gpu"
      Then pod "third" is not scheduled
      And explaining pod "third" says "The limit nvidia.com/gpu of container main wants 1 device, but all 2 matches are in use"
      And explaining pod "third" says "/classic, as nvidia.com/gpu"
      And explaining pod "third" says "is held by claim"
      And explaining pod "third" says "/claimer remedy Wait for a claim to release its devices, or add a node."
      When pod "classic" is deleted
      Then pod "third" sees 1 GPU
      And the pods "third, claimer" see different GPUs

    Scenario: A class is asked for by its own name
      Given a node with the GPUs "t4:2"
      When a pod "greedy" asks for 5 "deviceclass.resource.kubernetes.io/gpu.nvidia.com"
      Then pod "greedy" is not scheduled
      And explaining pod "greedy" says "wants 5 devices, but the node has only 2"
      When a pod "modest" asks for 2 "deviceclass.resource.kubernetes.io/gpu.nvidia.com"
      Then pod "modest" sees 2 GPUs

    Scenario: The GPUs of a pod with limits outlast a reboot
      Given a node with the GPUs "t4:2"
      When a pod "classic" asks for 1 "nvidia.com/gpu"
      And the node reboots
      And the agent starts
      Then pod "classic" sees only GPU 0
      When pod "classic" is deleted
      Then the node has records of no pod

  Rule: A node that offers the resource through the device plugin keeps to that

    Scenario: Its DRA GPU stays idle, and explain says why
      Given the default config "split":
        """
        version: v1
        gpus:
        - {match: {index: 0}, api: device-plugin}
        """
      And a node with the GPUs "t4:2"
      When the pods "first, second" ask for 1 "nvidia.com/gpu"
      Then pod "first" sees only GPU 0
      And pod "second" is not scheduled
      And explaining pod "second" says "The device plugin wins on a node where it offers nvidia.com/gpu"
      When the config "split" becomes:
        """
        version: v1
        """
      Then pod "second" sees only GPU 1
      And no pod has failed
