"""NVIDIA's real libnvidia-ml and nvidia-smi, run without a GPU over a pretend kernel module.

What the programs open, remember and ask for is real. What the kernel answers comes from `module`, which
follows the source of NVIDIA's open module and takes its GPUs from a simulated `Machine`.

    with NvidiaHost(tmp_path, "t4:3") as host:
        gpus = host.gpus()                                  # The adapter, in this process.
        host.machine.fail("1", "open", "hang")              # Or xid, lose, reset, partition and so on.
        host.run("nvidia-smi", "-L").stdout
        host.holders()                                      # {"nvidiactl": {4711}, "nvidia0": {4711}}
        real.start_agent(*host.flags, wrapper=host.wrapper) # `gpudra run` on the test node.
        real.apply([host.admit(pod)])                       # A pod that can run what gpudra mounts.

From a shell:  python -m tests.support.nvidia t4,h100 nvidia-smi
"""

from .host import NvidiaHost

__all__ = ["NvidiaHost"]
