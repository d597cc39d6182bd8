"""Reads the host without NVML: /proc, /sys, and the driver's libraries and programs."""
