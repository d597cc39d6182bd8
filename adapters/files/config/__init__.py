"""Reads and checks the config file, which extends that of NVIDIA's device plugin."""
