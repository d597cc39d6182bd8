Feature: Replicas that add up

  Rule: Through the device-plugin API

    Scenario: One A100 is shared four ways, and the label changes that with no restart
      Given the default config "config0":
        """
        version: v1
        flags:
          migStrategy: "none"
          failOnInitError: true
          nvidiaDriverRoot: "/"
          plugin:
            passDeviceSpecs: false
            deviceListStrategy: envvar
            deviceIDStrategy: uuid
        sharing:
          timeSlicing:
            resources:
            - name: nvidia.com/gpu
              replicas: 4
        """
      And the config "config1":
        """
        version: v1
        flags:
          migStrategy: "mixed"
          failOnInitError: true
          nvidiaDriverRoot: "/"
          plugin:
            passDeviceSpecs: false
            deviceListStrategy: envvar
            deviceIDStrategy: uuid
        """
      And a node with the GPUs "a100-40gb"
      When the node is labelled "nvidia.com/device-plugin.config=config0"
      Then the node has 4 "nvidia.com/gpu"
      And the node shows the config "config0 (nvidia.com/gpu: 1 card x 4 = 4)"
      When the node is labelled "nvidia.com/device-plugin.config=config1"
      Then the node has 1 "nvidia.com/gpu"
      And the node shows the config "config1 (nvidia.com/gpu: 1 card)"
      When the node is labelled "nvidia.com/device-plugin.config=config0"
      Then the node has 4 "nvidia.com/gpu"
      When the pods "a, b, c, d" ask for 1 "nvidia.com/gpu"
      Then the pods "a, b, c, d" see the same GPU
      When a pod "fifth" asks for 1 "nvidia.com/gpu"
      Then pod "fifth" is not scheduled
      When pod "a" is deleted
      Then the pods "b, fifth" see the same GPU

    @real
    Scenario: One GPU is shared four ways and the other stays whole, through a kubelet restart and a reboot
      Given the config:
        """
        version: v1
        sharing:
          timeSlicing:
            failRequestsGreaterThanOne: true
            resources:
            - {name: nvidia.com/gpu, replicas: 4, devices: [1], rename: gpu.shared}
        """
      And a node with the GPUs "t4:2"
      Then the node has 4 "nvidia.com/gpu.shared"
      And the node has 1 "nvidia.com/gpu"
      And the node shows the config "default (nvidia.com/gpu: 1 card; nvidia.com/gpu.shared: 1 card x 4 = 4)"
      When a pod "whole" asks for 1 "nvidia.com/gpu"
      And a pod "first" asks for 1 "nvidia.com/gpu.shared"
      And a pod "greedy" asks for 2 "nvidia.com/gpu.shared"
      Then pod "whole" sees only GPU 0
      And pod "first" sees only GPU 1
      And pod "greedy" fails admission, and is told "the most is 1"
      When the kubelet restarts
      Then the node has 4 "nvidia.com/gpu.shared"
      When a pod "second" asks for 1 "nvidia.com/gpu.shared"
      Then the pods "first, second" see the same GPU
      When the node reboots
      And the agent starts
      Then the node has 4 "nvidia.com/gpu.shared"
      When a pod "third" asks for 1 "nvidia.com/gpu.shared"
      Then pod "third" sees only GPU 1

    Scenario Outline: Replicas are spread or packed
      Given the config:
        """
        version: v1
        flags: {plugin: {sharedDevicesAllocationPolicy: <policy>}}
        sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 2}]}}
        """
      And a node with the GPUs "t4:2"
      When a pod "a" asks for 1 "nvidia.com/gpu"
      And a pod "b" asks for 1 "nvidia.com/gpu"
      Then the pods "a, b" see <which> GPUs

      Examples:
        | policy      | which     |
        | distributed | different |
        | packed      | the same  |

  Rule: Through DRA

    Scenario: Pods with claims of their own share a GPU, as far as it has replicas
      Given the config:
        """
        version: v1
        sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 2}]}}
        gpus: [{match: {}, api: dra}]
        """
      And a node with the GPUs "t4"
      Then the node shows the config "default (DRA: 1 card x 2 = 2)"
      When a pod "a" claims 1 GPU
      And a pod "b" claims 1 GPU
      And a pod "c" claims 1 GPU
      Then the pods "a, b" see the same GPU
      And pod "c" is not scheduled

    @real @real_default
    Scenario: Four claims on two GPUs of four replicas land two and two
      Given the config:
        """
        version: v1
        sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}
        gpus: [{match: {}, api: dra}]
        """
      And a node with the GPUs "t4:2"
      When a pod "a" claims 1 GPU
      Then pod "a" sees only GPU 0
      When a pod "b" claims 1 GPU
      Then pod "b" sees only GPU 1
      When a pod "c" claims 1 GPU
      Then pod "c" sees only GPU 0
      When a pod "d" claims 1 GPU
      Then pod "d" sees only GPU 1

    Scenario: A shared GPU has one time slice
      Given the config:
        """
        version: v1
        sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 3}]}}
        gpus: [{match: {}, api: dra}]
        """
      And a node with the GPUs "t4"
      When a pod "long" claims 1 GPU with the time slice "Long"
      And a pod "alike" claims 1 GPU with the time slice "Long"
      And a pod "short" claims 1 GPU with the time slice "Short"
      Then the pods "long, alike" see the same GPU
      And pod "short" cannot start, and is told "Long"
      When pod "long" is deleted
      Then pod "long" is gone
      And GPU 0 has the time slice "Long"
      When pod "alike" is deleted
      Then pod "short" is running
      And GPU 0 has the time slice "Short"
