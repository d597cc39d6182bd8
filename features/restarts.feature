Feature: A node comes back without help

  Rule: After a reboot

    @real
    Scenario: GPUs return, surviving claims are set up again, and vanished ones are forgotten
      Given a node with the GPUs "rtx4090:2"
      When a pod "survivor" claims 1 GPU with the time slice "Long"
      Then pod "survivor" is running
      When a pod "vanishing" claims 1 GPU
      Then pod "vanishing" is running
      When the agent is killed
      And pod "vanishing" is deleted by force
      And the node reboots
      Then GPU 0 has the time slice "Default"
      When the agent starts
      Then the node offers 2 GPUs
      And pod "survivor" sees "NVIDIA GeForce RTX 4090"
      And GPU 0 has the time slice "Long"
      And the node has records only of the pod "survivor"
      When a pod "newcomer" claims 1 GPU
      Then the pods "survivor, newcomer" see different GPUs

    @real
    Scenario: The GPU driver loads later than the agent
      Given a node with the GPUs "rtx4090:2"
      When a pod "survivor" claims 1 GPU with the time slice "Long"
      Then pod "survivor" is running
      When a pod "leaving" claims 1 GPU with the time slice "Long"
      Then pod "leaving" is running
      When the agent is killed
      And the GPU driver is unloaded
      And the node reboots
      And the agent starts
      Then the node has a warning "DriverUnavailable"
      And the node offers 0 GPUs
      And pod "survivor" cannot start, and is told "Driver Not Loaded"
      When pod "leaving" is deleted
      Then pod "leaving" is gone
      When the GPU driver is loaded
      Then the node offers 2 GPUs
      And pod "survivor" sees 1 GPU
      And GPU 0 has the time slice "Long"
      When a pod "newcomer" claims 1 GPU
      Then the pods "survivor, newcomer" see different GPUs
      And GPU 1 has the time slice "Default"

  Rule: ResourceSlices return

    @real @real_1_32
    Scenario: After the kubelet restarts, and after someone deletes them
      Given a node with the GPUs "t4:3"
      When a pod "before" claims 1 GPU
      Then pod "before" is running
      When the kubelet restarts
      And a pod "after" claims 1 GPU
      Then the pods "before, after" see different GPUs
      And the node offers 3 GPUs
      When the node's ResourceSlices are deleted
      Then the node offers 3 GPUs

  Rule: The hardware may change under a running agent

    Scenario: A pod can end while the driver is away
      Given a node with the GPUs "t4"
      When a pod "long" claims 1 GPU with the time slice "Long"
      Then pod "long" is running
      When the GPU driver is unloaded
      And pod "long" is deleted
      Then pod "long" is gone
      When the GPU driver is loaded
      Then the node has records of no pod

    Scenario: A driver upgrade clears the time slice, and it is set again
      Given a node with the GPUs "t4"
      When a pod "long" claims 1 GPU with the time slice "Long"
      Then pod "long" is running
      When the GPU driver is upgraded to "590.44.01"
      Then GPU 0 has the time slice "Long"

    Scenario: One lost GPU costs one GPU
      Given a node with the GPUs "t4:4"
      When GPU 1 falls off the bus
      And a pod "rest" claims 3 GPUs
      Then pod "rest" sees 3 GPUs
      And the node offers 3 GPUs
      And the node has a warning "GpuLost"
