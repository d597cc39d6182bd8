"""What a node knows: its GPUs, the config in force, and who holds what."""
