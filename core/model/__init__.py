"""Defines the values that all programs share: GPUs, claims, ResourceSlices, configs and checkpoints."""
