"""Simulated GPUs, behind the same port as real ones."""
