Feature: GPUs that cannot change their time slice
  A Tesla P4 refuses every time-slice command, even one that asks for the default.
  That must never keep a pod from starting.

  Rule: A claim that asks for nothing special changes nothing

    @real @real_default
    Scenario: A pod gets all four P4s of a node
      Given a node with the GPUs "p4:4"
      When a pod "all" claims 4 GPUs
      Then pod "all" sees "Tesla P4, Tesla P4, Tesla P4, Tesla P4"

    Scenario Outline: A plain claim runs on every model
      Given a node with the GPUs "<model>"
      When a pod "plain" claims 1 GPU
      Then pod "plain" sees 1 GPU
      And pod "plain" has no warning

      Examples:
        | model     |
        | k80       |
        | p4        |
        | p40       |
        | p100      |
        | v100      |
        | t4        |
        | a10       |
        | a30       |
        | a100-40gb |
        | a100-80gb |
        | l4        |
        | l40s      |
        | rtx4090   |
        | h100      |
        | h200      |
        | b200      |
        | gb10      |

  Rule: A time slice that cannot be had is a warning, not a failure

    @real
    Scenario: Only the pod that asks a P4 for a long time slice is warned
      Given a node with the GPUs "p4:3"
      When a pod "plain" claims 1 GPU
      And a pod "default" claims 1 GPU with the time slice "Default"
      Then the pods "plain, default" see different GPUs
      When a pod "long" claims 1 GPU with the time slice "Long"
      Then pod "long" is running
      And pod "long" has a warning "TimeSliceUnsupported"
      But pod "plain" has no warning
      And pod "default" has no warning

    @real
    Scenario: A selector avoids such GPUs
      Given a node with the GPUs "p4,t4,p4"
      When a pod "choosy" claims 1 GPU with the time slice "Long" where "device.attributes['gpu.nvidia.com'].timeSliceConfigurable"
      Then pod "choosy" sees "Tesla T4"
      And GPU 1 has the time slice "Long"

    @real
    Scenario: One claim spans a P4 and a newer GPU, and each gets what it supports
      Given a node with the GPUs "p4,t4"
      When a pod "both" claims 2 GPUs with the time slice "Long"
      Then pod "both" sees "Tesla P4, Tesla T4"
      And pod "both" has a warning "TimeSliceUnsupported"
      And GPU 0 has the time slice "Default"
      And GPU 1 has the time slice "Long"

    Scenario: Strict tuning fails the claim, and leaves nothing half applied
      Given a node with the GPUs "t4,p4" and strict tuning
      When a pod "both" claims 2 GPUs with the time slice "Long"
      Then pod "both" cannot start, and is told "TimeSliceUnsupported"
      And GPU 0 has the time slice "Default"
      And the node has records of no pod

  Rule: What a claim changes is put back

    @real
    Scenario: The next claim finds the default, though the agent was killed in between
      Given a node with the GPUs "t4"
      When a pod "long" claims 1 GPU with the time slice "Long"
      Then pod "long" is running
      And GPU 0 has the time slice "Long"
      When the agent is killed
      And pod "long" is deleted
      And the agent starts
      And a pod "plain" claims 1 GPU
      Then pod "plain" is running
      And GPU 0 has the time slice "Default"

    Scenario: An administrator's own setting comes back
      Given a node with the GPUs "t4"
      And an administrator has set the time slice of GPU 0 to "Medium"
      When a pod "short" claims 1 GPU with the time slice "Short"
      Then pod "short" is running
      And GPU 0 has the time slice "Short"
      When pod "short" is deleted
      And a pod "plain" claims 1 GPU
      Then pod "plain" is running
      And GPU 0 has the time slice "Medium"
