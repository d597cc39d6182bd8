"""Reads and writes the node's disk: checkpoints, CDI specs, state files and the host's own files."""
