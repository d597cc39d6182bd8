"""A pretend NVIDIA kernel module, which answers from a simulated machine."""
