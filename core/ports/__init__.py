"""Declares what the core needs from outside. Each docstring is the contract that every adapter keeps."""
