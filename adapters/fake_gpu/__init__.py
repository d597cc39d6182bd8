"""Simulates GPUs, behind the same port as real ones.

backend.py implements the port, machine.py injects faults, and state.py holds what both act on.
"""
