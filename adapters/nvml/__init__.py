"""Real GPUs: NVML in a child process, nvidia-smi for the time slice, and the driver's files."""
