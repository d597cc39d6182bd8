"""Says whether waiting pods lack GPUs, and how many, or only room on one node or GPU, or something else."""
