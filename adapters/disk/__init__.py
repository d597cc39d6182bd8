"""The node's disk: the journal, the file of known GPUs, and CDI specs."""
