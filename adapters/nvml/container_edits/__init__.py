"""Finds the device nodes, mounts and hooks that a container needs in order to use real GPUs."""
