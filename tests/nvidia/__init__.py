"""NVIDIA's real driver programs, run without a GPU."""
