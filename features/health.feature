Feature: Health that recovers and explains itself

  Rule: A fault costs its own GPU, and only until that has recovered

    @real
    Scenario: A fatal Xid withdraws all four replicas, and a reset restores them
      Given the default config "shared":
        """
        version: v1
        sharing:
          timeSlicing:
            resources:
            - {name: nvidia.com/gpu, replicas: 4}
        """
      And a node with the GPUs "t4:2"
      When the pods "a, b" ask for 1 "nvidia.com/gpu"
      Then the pods "a, b" see different GPUs
      When GPU 1 reports Xid 13
      And GPU 0 reports Xid 48
      Then GPU 0 is withdrawn with "GpuXid"
      And GPU 1 is in service
      And the node has 4 "nvidia.com/gpu"
      And the node is warned with "GpuXid" that "gpu-0 reported Xid 48 (a double-bit memory error)"
      When GPU 0 is reset
      Then GPU 0 is in service
      And the node has 8 "nvidia.com/gpu"

    Scenario Outline: An application's Xid changes nothing
      Given a node with the GPUs "a10"
      When GPU 0 reports Xid <xid>
      And a pod "work" claims 1 GPU
      Then pod "work" is running
      And pod "work" has no warning

      Examples:
        | xid |
        | 13  |
        | 31  |
        | 43  |
        | 94  |
        | 109 |

    @real
    Scenario: The reason shows as a taint, on the pod that holds the GPU, and to one that waits
      Given a node with the GPUs "l4"
      When a pod "victim" claims 1 GPU
      Then pod "victim" is running
      When GPU 0 reports Xid 119
      Then device "gpu-0" has the taint "gpu.nvidia.com/xid=119:NoSchedule"
      And pod "victim" has a warning "GpuXid"
      When pod "victim" is deleted
      Then pod "victim" is gone
      When a pod "next" claims 1 GPU
      Then pod "next" is not scheduled
      And explaining pod "next" says "gpu-0 reported Xid 119"
      When GPU 0 is reset
      Then device "gpu-0" has no taint
      And pod "next" is running

    Scenario: Only the pods of the failed GPU are warned
      Given the default config "classic":
        """
        version: v1
        flags: {migStrategy: none}
        """
      And a node with the GPUs "t4:2"
      When a pod "first" asks for 1 "nvidia.com/gpu"
      And a pod "second" asks for 1 "nvidia.com/gpu"
      Then pod "second" sees only GPU 1
      When GPU 1 falls off the bus
      Then pod "second" has a warning "GpuLost"
      And pod "first" has no warning

    Scenario: A harmless Xid does not undo a fatal one
      Given a node with the GPUs "v100"
      When GPU 0 reports Xid 62
      And GPU 0 reports Xid 13
      Then the node offers 0 GPUs

    Scenario: An Xid in one partition costs only that partition
      Given a node with the GPUs "a100-40gb@mig=3g.20gb/3g.20gb"
      When GPU 0 reports Xid 95 in its partition at slice 4
      Then the node offers 1 device
      And device "gpu-0-mig-3g20gb-9-4" has the taint "gpu.nvidia.com/xid=95:NoSchedule"
      When GPU 0 reports Xid 119
      Then the node offers 0 devices

    Scenario: One lost GPU leaves three pods their three, also after a restart
      Given the default config "classic":
        """
        version: v1
        flags: {migStrategy: none}
        """
      And a node with the GPUs "a10:4"
      When GPU 2 falls off the bus
      Then the node has 3 "nvidia.com/gpu"
      When the pods "a, b" ask for 1 "nvidia.com/gpu"
      And the agent is killed
      And the agent starts
      And a pod "c" asks for 1 "nvidia.com/gpu"
      Then the pods "a, b, c" see different GPUs
      And the node has 3 "nvidia.com/gpu"
      And no pod has failed

    Scenario: A GPU that cannot be monitored is offered, and its neighbour is still watched
      Given a node with the GPUs "k80,t4"
      And the call "events" of GPU 0 is not supported
      When the agent is killed
      And the agent starts
      Then the node offers 2 GPUs
      And GPU 0 is unmonitored
      And GPU 1 is monitored
      When GPU 1 reports Xid 79
      Then GPU 1 is withdrawn with "GpuXid"
      And GPU 0 is in service

  Rule: A verdict lasts until there is evidence, or an operator's word

    Scenario: A restart of the agent proves nothing, and a reboot does
      Given a node with the GPUs "t4"
      When GPU 0 reports Xid 62
      Then GPU 0 is withdrawn with "GpuXid"
      When the agent is killed
      And the agent starts
      And 600 minutes pass
      Then the node offers 0 GPUs
      When the node reboots
      And the agent starts
      Then the node offers 1 GPU

    Scenario: A fault that came while the agent was down is found from the GPU itself
      Given a node with the GPUs "h100"
      When the agent is killed
      And GPU 0 reports Xid 48
      And the agent starts
      Then GPU 0 is withdrawn with "GpuNeedsReset"
      When GPU 0 is reset
      Then GPU 0 is in service

    Scenario: An old GPU gives no sign of its reset, so an operator clears it
      Given a node with the GPUs "p4"
      When GPU 0 reports Xid 62
      And GPU 0 is reset
      Then GPU 0 is withdrawn with "GpuXid"
      When GPU 0 is cleared
      Then GPU 0 is in service
      When GPU 0 reports Xid 62
      Then GPU 0 is withdrawn with "GpuXid"

    Scenario: Worn-out memory outlasts a reset and a reboot
      Given a node with the GPUs "a100-80gb"
      When GPU 0 wears out
      And GPU 0 is reset
      And the node reboots
      And the agent starts
      Then GPU 0 is withdrawn with "GpuWornOut"

    Scenario: A GPU that keeps failing is held back longer each time
      Given a node with the GPUs "l4"
      When GPU 0 reports Xid 119
      And GPU 0 is reset
      Then GPU 0 is in service
      When GPU 0 reports Xid 119
      And GPU 0 is reset
      Then GPU 0 is withdrawn with "GpuFlapping"
      When 1 minute passes
      Then GPU 0 is in service
      When GPU 0 falls off the bus
      And GPU 0 is reset
      And 3 minutes pass
      Then GPU 0 is withdrawn with "GpuFlapping"
      When 1 minute passes
      Then GPU 0 is in service

  Rule: An operator can take one GPU out of service

    @real
    Scenario: A cordoned GPU keeps its pod, takes no new one, and can be reset
      Given a node with the GPUs "t4"
      When a pod "old" claims 1 GPU
      Then pod "old" is running
      When GPU 0 is cordoned
      Then GPU 0 is withdrawn with "GpuCordoned"
      And the node offers 0 GPUs
      And pod "old" is running
      And pod "old" has no warning
      When pod "old" is deleted
      And a pod "new" claims 1 GPU
      Then pod "new" is not scheduled
      When GPU 0 is reset
      And GPU 0 is uncordoned
      Then pod "new" is running

  Rule: A GPU is offered only while CUDA can start on it

    Scenario: A GPU waits for its NVSwitch fabric
      Given a node with the GPUs "h100"
      When the fabric registration of GPU 0 is in progress
      Then GPU 0 is withdrawn with "FabricNotReady"
      When a pod "work" claims 1 GPU
      Then pod "work" is not scheduled
      When the fabric registration of GPU 0 is complete
      Then pod "work" is running

    Scenario: The node steps aside while the GPU Operator replaces its driver
      Given a node with the GPUs "t4"
      When the node is labelled "nvidia.com/gpu.deploy.device-plugin=paused-for-driver-upgrade"
      Then the node is warned with "DriverPaused" that "has closed the driver"
      When a pod "work" claims 1 GPU
      Then pod "work" is not scheduled
      When the node is labelled "nvidia.com/gpu.deploy.device-plugin=true"
      Then pod "work" is running
