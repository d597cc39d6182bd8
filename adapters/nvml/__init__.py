"""Drives real GPUs: NVML in child processes, nvidia-smi for the time slice, and the driver's files.

Start at backend.py, which implements the GPU port.
"""
