Feature: gpudra explain says why a pod waits

  Rule: A node is never just "unsuitable"

    @real
    Scenario: Who holds the GPU, which selector failed, and which classes there are
      Given a node with the GPUs "rtx4090"
      When a pod "first" claims 1 GPU
      Then explaining pod "first" says "is Running on"
      When a pod "second" claims 1 GPU
      Then pod "second" is not scheduled
      And explaining pod "second" says "gpu-0 is held by claim"
      And explaining pod "second" says "/first remedy Wait for a claim to release its devices"
      When a pod "picky" claims 1 GPU where "device.attributes['gpu.nvidia.com'].productName == 'Tesla T4'"
      Then pod "picky" is not scheduled
      And explaining pod "picky" says "productName is NVIDIA GeForce RTX 4090"
      When I apply:
        """
        apiVersion: resource.k8s.io/v1
        kind: ResourceClaim
        metadata: {name: misspelt}
        spec:
          devices:
            requests:
            - {name: gpu, exactly: {deviceClassName: gpu.example.com}}
        """
      Then explaining claim "misspelt" says "use one of gpu.nvidia.com, mig.nvidia.com"
      When pod "first" is deleted
      Then explaining pod "second" says "is Running on"

    @real
    Scenario: The node publishes nothing, because its GPU driver did not load after a reboot
      Given a node with the GPUs "rtx4090"
      When a pod "survivor" claims 1 GPU
      Then pod "survivor" is running
      When the agent is killed
      And the GPU driver is unloaded
      And the node reboots
      And the agent starts
      And a pod "newcomer" claims 1 GPU
      Then explaining pod "newcomer" says "It publishes no devices, and its agent is not ready (DriverUnavailable)"
      And explaining pod "newcomer" says "Install or load the NVIDIA driver"
      And explaining pod "survivor" says "Driver Not Loaded"
      When the GPU driver is loaded
      Then explaining pod "newcomer" says "gpu-0 is held by claim"

    Scenario: The cluster serves no limits from DRA's GPUs
      Given a cluster of Kubernetes "1.34"
      And a node with the GPUs "rtx4090"
      When a pod "old-style" asks for 1 "nvidia.com/gpu"
      Then pod "old-style" is not scheduled
      And explaining pod "old-style" says "ResourceNotServed"
      And explaining pod "old-style" says "Switch on the feature gate DRAExtendedResource"
      And explaining pod "old-style" says "then run `helm upgrade`"
      And explaining pod "old-style" says "serve them with --api device-plugin"

    Scenario: The agent did not come back after a reboot
      Given a node with the GPUs "rtx4090"
      When the node reboots
      And a pod "newcomer" claims 1 GPU
      Then explaining pod "newcomer" says "the agent may have stopped"

    Scenario: A GPU is withdrawn
      Given a node with the GPUs "t4:2"
      When GPU 1 falls off the bus
      And a pod "both" claims 2 GPUs
      Then explaining pod "both" says "gpu-1 is withdrawn (GpuLost)"

  Rule: A pod that has its node may still not start

    @real
    Scenario: The claim cannot be prepared
      Given a node with the GPUs "p4" and strict tuning
      When a pod "long" claims 1 GPU with the time slice "Long"
      Then explaining pod "long" says "TimeSliceUnsupported"
      And explaining pod "long" says "Tesla P4"
